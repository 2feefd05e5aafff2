package template

import (
	"fmt"
	"strings"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Warning reports that the pool's last node never became usable, and when the next trial
// is due. Otherwise it returns the zero Condition.
func (s *Store) Warning(p *pool.Pool) condition.Condition {
	record, _ := s.record(p)
	if r := record.Restrictions; r.NeverUsed {
		return condition.New(condition.NodeNeverUsable, fmt.Sprintf("its last node never became usable: %s. From %s, a pod that fits no other pool gets one more node to try",
			r.describe(), r.nextTrialAt().Format(time.RFC3339)), "find out why new nodes start this way, or declare their taints and labels in the pool's template if that is intended")
	}
	return condition.Condition{}
}

func (s *Store) logBackoff(p *pool.Pool, before, after Restrictions) {
	if after.NeverUsed && (!before.NeverUsed || after.FailedTrials != before.FailedTrials) {
		s.config.Log.Warn("a node never became usable; the pool's template now reflects that until the next trial", "pool", p.ID, "reason", after.describe(), "retries", after.FailedTrials, "retryAt", after.nextTrialAt())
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
