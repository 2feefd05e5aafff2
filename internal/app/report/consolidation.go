package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

// AddConsolidation adds the state of consolidation to a status in which a pool sets consolidateAfter.
func AddConsolidation(s *status.Status, r disruption.ConsolidationReport) {
	// Only a replica that the autoscaler calls searches for moves.
	next := cmp.Or(r.Next, "unknown until the autoscaler calls nodeweir")
	s.Consolidation = &status.Consolidation{InProgress: r.Moves, Next: next}
	s.Warnings = slices.Concat(s.Warnings, r.Blocked)
}

func writeConsolidation(w io.Writer, c *status.Consolidation) {
	if c == nil {
		return
	}
	fmt.Fprintln(w)
	for _, line := range append(withPrefix("move in progress", c.InProgress), "next move: "+c.Next) {
		fmt.Fprintln(w, phrase.Printable(line))
	}
}

func safeConsolidation(c *status.Consolidation) *status.Consolidation {
	if c == nil {
		return nil
	}
	safe := &status.Consolidation{Next: phrase.Safe(c.Next)}
	for _, move := range c.InProgress {
		safe.InProgress = append(safe.InProgress, phrase.Safe(move))
	}
	return safe
}
