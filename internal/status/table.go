package status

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
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// WriteTable shows the pools to a person: a row each, then whatever is wrong.
func (s Status) WriteTable(w io.Writer) error {
	var out strings.Builder
	notes := slices.Concat(labelled("fault", s.Faults), labelled("warning", s.Warnings))
	if s.Server != nil {
		fmt.Fprintf(&out, "%s\n\n", phrase.Printable(s.Server.summary()))
		notes = append(notes, s.Server.notes()...)
	}

	names := map[string]int{}
	for _, p := range s.Pools {
		names[p.Name]++
	}
	nameOf := func(p Pool) string {
		if names[p.Name] > 1 {
			return p.ID
		}
		return p.Name
	}
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POOL\tMIN\tMAX\tTARGET\tINSTANCES\tTYPE\tTEMPLATE\tSTATE")
	for _, p := range s.Pools {
		name := nameOf(p)
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%s\t%s\t%s\t%s\n", phrase.Printable(name), p.Min, p.Max, p.Target,
			p.instanceCounts(), phrase.Printable(p.machine()), cmp.Or(p.TemplateSource, "-"), p.state())
		notes = append(notes, labelled(name, p.notes())...)
	}
	if len(s.Pools) == 0 {
		out.WriteString("No pools.\n")
	} else if err := cmp.Or(table.Flush(), writePolicies(&out, s.Pools, nameOf)); err != nil {
		return err
	}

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
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\n", phrase.Printable(nameOf(p)), p.Policy.Minimum, phrase.Printable(p.Policy.SetBy),
			phrase.Printable(expiry), phrase.Printable(cmp.Or(p.Policy.Rotation, p.Policy.RemovalsHeld, "allowed")))
	}
	return table.Flush()
}

func (s *Server) summary() string {
	parts := []string{fmt.Sprintf("nodeweir %s on %s", s.Version, s.Replica), "guard: " + string(s.Guard.Mode)}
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

func (s *Server) notes() []string {
	notes := labelled("warning", s.Guard.Warnings)
	if s.Guard.Stale != "" {
		notes = append(notes, "fault: the guard lets everything through: "+s.Guard.Stale)
	}
	return notes
}

func (p Pool) instanceCounts() string {
	counts := map[cloud.State]int{}
	for _, instance := range p.Instances {
		counts[instance.State]++
	}
	var parts []string
	for _, state := range []cloud.State{cloud.Running, cloud.Starting, cloud.Ordered, cloud.Parked, cloud.Deleting} {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func (p Pool) machine() string {
	if p.Spot {
		return p.Type + " (spot)"
	}
	return cmp.Or(p.Type, "-")
}

func (p Pool) state() string {
	switch {
	case p.Refusal != "":
		return "refused"
	case len(p.Faults) > 0:
		return "fault"
	case !p.FailingSince.IsZero():
		return "launches failing"
	}
	return "ok"
}

func (p Pool) notes() []string {
	var refusal []string
	if p.Refusal != "" {
		refusal = []string{p.Refusal}
	}
	failing := "launches failing"
	if !p.FailingSince.IsZero() {
		failing += " since " + p.FailingSince.UTC().Format(time.RFC3339)
	}
	return slices.Concat(labelled("refused", refusal), labelled("fault", p.Faults), labelled(failing, p.launchErrors()), labelled("warning", p.Warnings))
}

// launchErrors gives one message for each code, since GCE words each instance's differently.
func (p Pool) launchErrors() []string {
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

func labelled(label string, texts []string) []string {
	lines := make([]string, len(texts))
	for i, text := range texts {
		lines[i] = label + ": " + text
	}
	return lines
}
