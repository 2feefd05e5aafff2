package template

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Only a new node can prove a template too pessimistic, and the autoscaler orders
// none that it thinks useless. During a retry, it is shown the cloud's promise again.

// RetryDue reports whether something that was learned of the pool has lapsed, and
// what its next node would be without that.
func (s *Store) RetryDue(p *pool.Pool) (hoped *corev1.Node, due bool) {
	shape, _ := s.shape(p)
	if !shape.retryDue() {
		return nil, false
	}
	hoped, err := build(p, shape.relaxed(p.Machine))
	return hoped, err == nil
}

// Retrying reports whether a retry is due, and some pod is waiting for it.
func (s *Store) Retrying(p *pool.Pool) bool {
	shape, _ := s.shape(p)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return shape.retryDue() && s.retrying.Has(p.ID)
}

func (s Record) retryDue() bool { return s.Lapsed || s.Restrictions.Lapsed }

// SetRetries names the pools, by ID, whose retry some pod is waiting for.
func (s *Store) SetRetries(pools sets.Set[string]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retrying = pools
}

// believed is the pool's shape, less what is being put to the test.
func (s *Store) believed(p *pool.Pool) (Record, bool) {
	shape, known := s.shape(p)
	if s.Retrying(p) {
		shape = shape.relaxed(p.Machine)
	}
	shape, _ = shape.makingRoomFor(p.Machine, s.daemonsOf(p))
	return shape, known
}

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
