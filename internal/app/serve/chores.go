package serve

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	// choreTimeout keeps a call that hangs from ending a chore for good.
	choreTimeout = 2 * time.Minute
	longestRetry = 30 * time.Second
)

// A chore is background work whose failure is reported but stops nothing.
type chore struct {
	// name is the chore's label in metrics and logs.
	name string
	// effect says what it means for the operator while the chore fails.
	effect string
	every  time.Duration
	do     func(context.Context) error
}

// chores runs chores and remembers which are failing.
type chores struct {
	log     *slog.Logger
	failing *prometheus.GaugeVec

	mu     sync.Mutex
	faults map[string]string
}

func newChores(log *slog.Logger, metrics prometheus.Registerer) *chores {
	return &chores{log: log, faults: map[string]string{}, failing: promauto.With(metrics).NewGaugeVec(prometheus.GaugeOpts{
		Name: "nodeweir_task_failing",
		Help: "1 while a background task fails: discovery, templates, config, certificates, pause, removals or status.",
	}, []string{"task"})}
}

// repeat does the chore now, and then at its interval until ctx ends.
func (cs *chores) repeat(ctx context.Context, c chore) {
	for {
		cs.attempt(ctx, c)
		if !sleep(ctx, c.every) {
			return
		}
	}
}

// untilDone tries the chore until it succeeds, or reports false when ctx ends.
func (cs *chores) untilDone(ctx context.Context, c chore) bool {
	for delay := c.every; !cs.attempt(ctx, c); delay = min(2*delay, longestRetry) {
		if !sleep(ctx, delay) {
			return false
		}
	}
	return true
}

// attempt logs a failure when it begins or changes, and when it ends.
func (cs *chores) attempt(ctx context.Context, c chore) bool {
	bounded, cancel := context.WithTimeout(ctx, choreTimeout)
	defer cancel()
	err := c.do(bounded)
	if ctx.Err() != nil {
		return false
	}

	cs.mu.Lock()
	defer cs.mu.Unlock()
	last, wasFailing := cs.faults[c.name]
	if err == nil {
		if wasFailing {
			cs.log.Info("task works again", "task", c.name)
		}
		delete(cs.faults, c.name)
		cs.failing.WithLabelValues(c.name).Set(0)
		return true
	}
	if fault := c.effect + ": " + err.Error(); fault != last {
		cs.log.Error("task failed", "task", c.name, "effect", c.effect, "error", err.Error())
		cs.faults[c.name] = fault
	}
	cs.failing.WithLabelValues(c.name).Set(1)
	return false
}

func (cs *chores) isFailing(name string) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.faults[name] != ""
}

// failures describes the chores that are failing, in a stable order.
func (cs *chores) failures() []string {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return slices.Sorted(maps.Values(cs.faults))
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
