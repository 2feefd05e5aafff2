package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// WriteTable prints a row for each pool, and then every condition.
func WriteTable(w io.Writer, s status.Status) error {
	var out strings.Builder
	notes := slices.Concat(withPrefix("fault", s.Faults.Strings()), withPrefix("warning", s.Warnings.Strings()))
	if s.Server != nil {
		fmt.Fprintf(&out, "%s\n\n", phrase.Printable(serverSummary(s.Server)))
		notes = append(notes, guardNotes(s.Server.Guard)...)
	}

	names := map[string]int{}
	for _, p := range s.Pools {
		names[p.Name]++
	}
	nameOf := func(p status.Pool) string {
		if names[p.Name] > 1 {
			return p.ID
		}
		return p.Name
	}
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POOL\tMIN\tMAX\tTARGET\tINSTANCES\tTYPE\tCAPACITY\tPRICE/HOUR\tTEMPLATE\tSTATE")
	for _, p := range s.Pools {
		name := nameOf(p)
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", phrase.Printable(name), p.Min, p.Max, p.Target,
			instanceCounts(p), phrase.Printable(cmp.Or(p.Type, "-")), phrase.Printable(cmp.Or(p.CapacityType, "-")), hourlyPrice(p.Price),
			cmp.Or(p.TemplateSource, "-"), poolState(p))
		notes = append(notes, withPrefix(name, append(poolNotes(p), minimumNotes(p.Policy, time.Now())...))...)
	}
	if len(s.Pools) == 0 {
		out.WriteString("No pools.\n")
	} else if err := cmp.Or(table.Flush(), writePolicies(&out, s.Pools, nameOf)); err != nil {
		return err
	}
	writeConsolidation(&out, s.Consolidation)

	if len(notes) > 0 {
		out.WriteString("\n")
	}
	for _, note := range notes {
		fmt.Fprintln(&out, phrase.Printable(note))
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// writePolicies adds a second table, of the pools that have a policy.
func writePolicies(w io.Writer, pools []status.Pool, nameOf func(status.Pool) string) error {
	pools = slices.DeleteFunc(slices.Clone(pools), func(p status.Pool) bool { return p.Policy == nil })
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
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\n", phrase.Printable(nameOf(p)), p.Policy.Minimum, phrase.Printable(p.Policy.SetBy),
			phrase.Printable(expiry), phrase.Printable(cmp.Or(p.Policy.Rotation, p.Policy.RemovalsBlocked, "allowed")))
	}
	return table.Flush()
}

func serverSummary(s *status.Server) string {
	parts := []string{fmt.Sprintf("nodeweir %s on %s", s.Version, s.Replica), "guard: " + s.Guard.Mode}
	if s.ExpanderOnly {
		parts = append(parts, "expander only")
	}
	if s.Guard.Paused {
		parts = append(parts, "PAUSED")
	}
	if !s.Ready {
		parts = append(parts, "NOT READY")
	}
	return strings.Join(parts, ", ")
}

func guardNotes(g status.Guard) []string {
	notes := withPrefix("warning", g.Warnings.Strings())
	if g.Stale != "" {
		notes = append(notes, "fault: the guard cannot see the cluster, so it allows every scale-up: "+g.Stale)
	}
	return notes
}

func instanceCounts(p status.Pool) string {
	counts := map[cloud.State]int{}
	for _, instance := range p.Instances {
		counts[cloud.State(instance.State)]++
	}
	var parts []string
	for _, state := range []cloud.State{cloud.Running, cloud.Booting, cloud.Ordered, cloud.Standby, cloud.Deleting} {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func hourlyPrice(p *status.Price) string {
	switch {
	case p == nil:
		return "-"
	case p.Estimated:
		return fmt.Sprintf("$%.4f (estimate)", p.Hourly)
	}
	return fmt.Sprintf("$%.4f", p.Hourly)
}

func poolState(p status.Pool) string {
	switch {
	case p.Refused():
		return "refused"
	case len(p.Faults) > 0:
		return "fault"
	case p.Backoff != nil:
		return "backoff"
	case !p.FailingSince.IsZero():
		return "launches failing"
	}
	return "ok"
}

func poolNotes(p status.Pool) []string {
	var refusal []string
	if p.Refused() {
		refusal = []string{p.Refusal.String()}
	}
	failing := "launches failing"
	if !p.FailingSince.IsZero() {
		failing += " since " + p.FailingSince.UTC().Format(time.RFC3339)
	}
	return slices.Concat(withPrefix("refused", refusal), withPrefix("fault", p.Faults.Strings()), withPrefix(failing, launchErrors(p)), withPrefix("warning", p.Warnings.Strings()), p.Demand)
}

// minimumNotes say when a policy's minimum changes next.
func minimumNotes(p *status.Policy, now time.Time) (notes []string) {
	if p != nil && !p.MinimumUntil.IsZero() {
		notes = append(notes, fmt.Sprintf("%s keeps the minimum at %d until %s", p.SetBy, p.Minimum, phrase.Deadline(p.MinimumUntil, now)))
	}
	if p != nil && !p.NextSchedule.At.IsZero() {
		notes = append(notes, fmt.Sprintf("a schedule with min %d opens at %s", p.NextSchedule.Min, phrase.Deadline(p.NextSchedule.At, now)))
	}
	return notes
}

// launchErrors returns one message for each error code, because GCE words the
// message differently for each instance.
func launchErrors(p status.Pool) []string {
	byCode := map[string][]string{}
	for _, instance := range p.Instances {
		if code, _, failed := strings.Cut(instance.LaunchError, ": "); failed {
			byCode[code] = append(byCode[code], instance.LaunchError)
		}
	}
	var lines []string
	for _, code := range slices.Sorted(maps.Keys(byCode)) {
		line := byCode[code][0]
		if more := len(byCode[code]) - 1; more > 0 {
			line += fmt.Sprintf(" (and %d more)", more)
		}
		lines = append(lines, line)
	}
	return lines
}

func withPrefix(label string, texts []string) []string {
	lines := make([]string, len(texts))
	for i, text := range texts {
		lines[i] = label + ": " + text
	}
	return lines
}
