package template

import (
	"fmt"
	"strings"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Warning says that the pool's nodes have been of no use, and when it is tried again. It is empty otherwise.
func (s *Store) Warning(p *pool.Pool) condition.Condition {
	shape, _ := s.shape(p)
	if r := shape.Restrictions; r.Unused {
		return condition.New(condition.NodeNeverUsable, fmt.Sprintf("its last node never became usable: %s. From %s, a pod that fits no other pool gets one more node to try",
			r.describe(), r.retryAt().Format(time.RFC3339)), "repair the nodes, or declare what they have in the pool's template")
	}
	return condition.Condition{}
}

func (s *Store) logBackoff(p *pool.Pool, before, after Restrictions) {
	if after.Unused && (!before.Unused || after.Retries != before.Retries) {
		s.config.Log.Warn("a node never became usable; backing off", "pool", p.ID, "reason", after.describe(), "retries", after.Retries, "retryAt", after.retryAt())
	}
}

func (r Restrictions) describe() string {
	var parts []string
	for _, taint := range r.Taints {
		parts = append(parts, "kept taint "+taint.ToString())
	}
	for _, name := range r.MissingResources {
		parts = append(parts, "offered no "+string(name))
	}
	if len(parts) == 0 {
		parts = append(parts, "had no label "+strings.Join(r.MissingLabels, " or "))
	}
	return "it " + strings.Join(parts, " and ")
}
