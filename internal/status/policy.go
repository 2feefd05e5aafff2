package status

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/nodeweir/nodeweir/internal/rotation"
	"github.com/nodeweir/nodeweir/provider/policy"
)

// Policy is where a pool's policy stands.
type Policy struct {
	// Minimum is the one that the autoscaler is told, and SetBy the setting behind it.
	Minimum int    `json:"minimum"`
	SetBy   string `json:"setBy"`
	// Unmet reports that the autoscaler has had time to reach Minimum, and has not.
	Unmet bool `json:"unmet,omitempty"`
	// RemovalsHeld says why no ready node may be removed now, if so.
	RemovalsHeld string          `json:"removalsHeld,omitempty"`
	NextExpiry   rotation.Expiry `json:"nextExpiry,omitzero"`
	// Rotation describes the one that is under way.
	Rotation string `json:"rotation,omitempty"`
}

// SetPolicy adds the reports on a pool's policy, and their warnings.
func (p *Pool) SetPolicy(minimums policy.Report, rotations rotation.Report) {
	p.Policy = &Policy{
		Minimum: minimums.Minimum.Nodes, SetBy: minimums.Minimum.SetBy, Unmet: minimums.Unmet, RemovalsHeld: minimums.RemovalsHeld,
		NextExpiry: rotations.NextExpiry, Rotation: rotations.Activity,
	}
	p.Warnings = slices.Concat(p.Warnings, minimums.Warnings, rotations.Warnings)
}

// writePolicies adds a second table, of the pools that have a policy.
func writePolicies(w io.Writer, pools []Pool, nameOf func(Pool) string) error {
	pools = slices.DeleteFunc(slices.Clone(pools), func(p Pool) bool { return p.Policy == nil })
	if len(pools) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nPOLICY OF\tMIN IN FORCE\tSET BY\tNEXT EXPIRY\tREMOVALS")
	for _, p := range pools {
		expiry := "-"
		if next := p.Policy.NextExpiry; next.Node != "" {
			expiry = fmt.Sprintf("%s (%s)", next.At.UTC().Format(time.RFC3339), next.Node)
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\n", Printable(nameOf(p)), p.Policy.Minimum, Printable(p.Policy.SetBy),
			Printable(expiry), Printable(cmp.Or(p.Policy.Rotation, p.Policy.RemovalsHeld, "allowed")))
	}
	return table.Flush()
}
