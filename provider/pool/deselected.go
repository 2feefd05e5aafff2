package pool

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

// deselectedWarnings has a warning for each group that has left the listing, for as long as any
// of its nodes is in the cluster. It needs the Store's lock.
func (s *Store) deselectedWarnings() (warnings condition.List) {
	for _, id := range slices.Sorted(maps.Keys(s.deselected)) {
		g, nodes := s.deselected[id], 0
		for _, instance := range g.Instances {
			if _, joined := s.nodes.Node(instance.ID); joined {
				nodes++
			}
		}
		if _, selectedAgain := s.entries[id]; selectedAgain || nodes == 0 {
			delete(s.deselected, id)
			continue
		}
		warnings = append(warnings, condition.New(condition.GroupLost,
			fmt.Sprintf("group %s is no longer selected, but still has %s here, and is not scaled", g.Name, phrase.Count(nodes, "node")),
			"restore the tag that selected it, or drain and remove its nodes"))
	}
	return warnings
}
