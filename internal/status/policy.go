package status

import (
	"slices"

	"github.com/nodeweir/nodeweir/provider/disruption"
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
	RemovalsHeld string            `json:"removalsHeld,omitempty"`
	NextExpiry   disruption.Expiry `json:"nextExpiry,omitzero"`
	// Rotation describes the one that is under way.
	Rotation string `json:"rotation,omitempty"`
}

// SetPolicy adds the reports on a pool's policy, and their warnings.
func (p *Pool) SetPolicy(minimums policy.Report, rotations disruption.Report) {
	p.Policy = &Policy{
		Minimum: minimums.Minimum.Nodes, SetBy: minimums.Minimum.SetBy, Unmet: minimums.Unmet, RemovalsHeld: minimums.RemovalsBlocked,
		NextExpiry: rotations.NextExpiry, Rotation: rotations.Activity,
	}
	p.Warnings = slices.Concat(p.Warnings, minimums.Warnings.Strings(), rotations.Warnings.Strings())
}
