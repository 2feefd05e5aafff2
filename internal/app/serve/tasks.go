package serve

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/internal/condition"
)

const (
	// taskTimeout keeps a call that hangs from stopping a task for good.
	taskTimeout   = 2 * time.Minute
	maxRetryDelay = 30 * time.Second
)

// A task is background work. Its failure is reported, and does not stop the server.
type task struct {
	// name is the task's label in metrics and logs.
	name     string
	interval time.Duration
	run      func(context.Context) error

	// reason, effect and fix make up the fault that is reported while the task
	// fails. The default reason is TaskFailed.
	reason      condition.Reason
	effect, fix string
}

// A taskRunner runs tasks and records which of them are failing.
type taskRunner struct {
	log     *slog.Logger
	failing *prometheus.GaugeVec

	mu          sync.Mutex
	faultByTask map[string]condition.Condition
}

func newTaskRunner(log *slog.Logger, metrics prometheus.Registerer) *taskRunner {
	return &taskRunner{log: log, faultByTask: map[string]condition.Condition{}, failing: promauto.With(metrics).NewGaugeVec(prometheus.GaugeOpts{
		Name: "nodeweir_task_failing",
		Help: "1 while a background task fails: discovery, templates, config, certificates, pause, removals, demand, backoff or status.",
	}, []string{"task"})}
}

// repeat runs the task now, and then at its interval until ctx ends.
func (r *taskRunner) repeat(ctx context.Context, t task) {
	wait.UntilWithContext(ctx, func(ctx context.Context) { r.runOnce(ctx, t) }, t.interval)
}

// retry runs the task with backoff until it succeeds. It returns false if ctx ends first.
func (r *taskRunner) retry(ctx context.Context, t task) bool {
	backoff := wait.Backoff{Duration: t.interval, Factor: 2, Cap: maxRetryDelay, Steps: math.MaxInt}
	return backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) { return r.runOnce(ctx, t), nil }) == nil
}

// runOnce reports whether the task succeeded. It logs only when the task starts to fail,
// fails with another error, or recovers.
func (r *taskRunner) runOnce(ctx context.Context, t task) bool {
	bounded, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	err := t.run(bounded)
	if ctx.Err() != nil {
		return false
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	last, wasFailing := r.faultByTask[t.name]
	if err == nil {
		if wasFailing {
			r.log.Info("task works again", "task", t.name)
		}
		delete(r.faultByTask, t.name)
		r.failing.WithLabelValues(t.name).Set(0)
		return true
	}
	if fault := condition.New(cmp.Or(t.reason, condition.TaskFailed), t.effect+": "+err.Error(), t.fix); fault != last {
		r.log.Error("task failed", "task", t.name, "effect", t.effect, "error", err.Error(), "fix", t.fix)
		r.faultByTask[t.name] = fault
	}
	r.failing.WithLabelValues(t.name).Set(1)
	return false
}

func (r *taskRunner) isFailing(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.faultByTask[name].IsZero()
}

// faults returns a condition for each failing task, in a stable order.
func (r *taskRunner) faults() condition.List {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.faultByTask), func(a, b condition.Condition) int { return cmp.Compare(a.Message, b.Message) })
}
