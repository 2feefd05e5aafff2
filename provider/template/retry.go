package template

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/pool"
)

// Retry is a test of what was learned of a pool. Only a new node can prove a
// template too pessimistic, and the autoscaler orders none that it thinks useless.
type Retry struct {
	// Learned is the template as nodes last showed it, and Hoped as the cloud promises it.
	Learned, Hoped *corev1.Node
	// Open reports that Node returns Hoped.
	Open bool
}

// RetryDue reports whether something that was learned of the pool has lapsed.
func (s *Store) RetryDue(p *pool.Pool) (Retry, bool) {
	shape, _ := s.shape(p)
	if !shape.Lapsed && !shape.Restrictions.Lapsed {
		return Retry{}, false
	}
	// A pool with a shape has a machine, so neither fails.
	learned, _ := build(p, shape)
	hoped, _ := build(p, shape.relaxed(p.Machine))
	return Retry{Learned: learned, Hoped: hoped, Open: s.isRetrying(p)}, true
}

// SetRetries names the pools, by ID, whose retry some pod is waiting for.
func (s *Store) SetRetries(pools sets.Set[string]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retrying = pools
}

func (s *Store) isRetrying(p *pool.Pool) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.retrying.Has(p.ID)
}

// believed is the pool's shape, less what is being put to the test.
func (s *Store) believed(p *pool.Pool) (Shape, bool) {
	shape, known := s.shape(p)
	if s.isRetrying(p) {
		shape = shape.relaxed(p.Machine)
	}
	return shape, known
}

// Warning says that the pool's nodes have been of no use, and when it is tried again. It is empty otherwise.
func (s *Store) Warning(p *pool.Pool) string {
	shape, _ := s.shape(p)
	if r := shape.Restrictions; r.Unused {
		return fmt.Sprintf("its last node never became usable: %s. Mend the nodes, or declare what they have. From %s, a pod that fits no other pool gets one more node to try",
			r.describe(), r.retryAt().Format(time.RFC3339))
	}
	return ""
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
