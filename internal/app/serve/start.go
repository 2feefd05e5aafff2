package serve

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/progress"
	"github.com/nodeweir/nodeweir/internal/state"
)

// baseSyncTimeout is the least time that the provider waits for the cluster's
// caches to sync. The autoscaler's first loop after a restart is when nodes get
// bought twice, so the guard is worth waiting for. But a watch that fails must
// not stop the cluster from scaling.
const baseSyncTimeout = 20 * time.Second

const pauseTask = "pause"

// start runs the components under componentsCtx, and returns true once they can
// answer the autoscaler. It gives up when ctx ends.
func (s *server) start(ctx, componentsCtx context.Context) bool {
	run := func(component func(context.Context)) { s.background.Go(func() { component(componentsCtx) }) }
	repeat := func(t task) { run(func(ctx context.Context) { s.tasks.repeat(ctx, t) }) }

	run(s.cluster.Run)
	pause := task{
		name: pauseTask, interval: 2 * time.Second, run: s.readPause,
		effect: "nodeweir pause and resume have no effect", fix: checkConfigMap(state.PauseName),
	}
	// A pause must apply from the first verdict.
	done := s.showProgress("the pause switch")
	s.tasks.runOnce(ctx, pause)
	done()
	repeat(pause)
	run(s.guard.Run)
	// These start before discovery succeeds, because the status says why it fails
	// and an edit to the config may fix it.
	for _, t := range s.periodicTasks(componentsCtx) {
		repeat(t)
	}

	s.awaitCluster(ctx)
	if !s.await(ctx, "the pools", startupTask("discovery", s.discover, "check nodeweir's cloud credentials, and the clouds in its config")) {
		return false
	}
	run(s.pools.Run)
	s.startPrices(ctx, run)
	run(func(ctx context.Context) { wait.UntilWithContext(ctx, s.refreshMachineSpecs, 10*time.Second) })
	if !s.await(ctx, "the learned templates", startupTask("templates", s.loadTemplates, checkConfigMap(state.TemplatesName))) {
		return false
	}
	s.templates.PoolsAndNodes(time.Now())
	run(s.templates.Run)
	repeat(s.backoffTask())
	run(s.saved.Run)
	s.startPolicy(run, repeat)
	return true
}

func (s *server) periodicTasks(componentsCtx context.Context) []task {
	publisher := report.NewPublisher(s.client, s.namespace)
	return []task{{
		name: "status", interval: 3 * time.Second, run: func(ctx context.Context) error { return publisher.Publish(ctx, s.status()) },
		effect: "nodeweir's commands cannot see its state", fix: checkConfigMap(state.StatusName),
	}, {
		name: "certificates", interval: 5 * time.Second, run: s.refreshCerts,
		effect: "the last good certificate stays in use", fix: "correct the files in --tls-dir before it expires",
	}, {
		name: "config", interval: time.Second, run: func(context.Context) error { return s.reloader.check(componentsCtx) },
		reason: condition.ConfigRejected, effect: "the last good config stays in force", fix: "correct the config or undo the edit, before nodeweir next restarts",
	}}
}

// startupTask returns a task that must succeed before any pool is served.
func startupTask(name string, run func(context.Context) error, fix string) task {
	return task{name: name, interval: time.Second, run: run, reason: condition.NoPoolServed, effect: "no pool is served", fix: fix}
}

// checkConfigMap is the fix for a ConfigMap that cannot be read or written.
func checkConfigMap(name string) string {
	return "if this lasts, check nodeweir's access to the API server and to the ConfigMap " + name
}

// showProgress logs what a slow step of the start is waiting for.
func (s *server) showProgress(awaited string) (done func()) {
	return progress.Show(func(elapsed time.Duration) {
		s.Log.Info("still starting", "waitingFor", awaited, "elapsed", elapsed.String())
	})
}

func (s *server) await(ctx context.Context, awaited string, t task) bool {
	defer s.showProgress(awaited)()
	return s.tasks.retry(ctx, t)
}

func (s *server) awaitCluster(ctx context.Context) {
	defer s.showProgress("the cluster")()
	if err := awaitSync(ctx, s.cluster, baseSyncTimeout); err != nil && ctx.Err() == nil {
		s.Log.Warn("starting without a full view of the cluster; the guard allows every scale-up until it has one", "error", err.Error())
	}
	s.guard.Sync(ctx)
}

func (s *server) discover(ctx context.Context) error {
	s.discoveryMu.Lock()
	defer s.discoveryMu.Unlock()
	if err := s.pools.Load(ctx); err != nil || len(s.pools.Snapshot().All()) > 0 {
		return err
	}
	// A mistyped tag is valid, and selects nothing. If this replica turned ready, a
	// rollout would terminate the one that works.
	other, err := report.Load(ctx, s.client, s.namespace)
	if err == nil && other.Server != nil && other.Server.Replica != s.replica && !other.Stale(time.Now()) && len(other.Pools) > 0 {
		return fmt.Errorf("this replica selects no group, while %s serves %s: check the region or project, and the tags or names",
			other.Server.Replica, phrase.Count(len(other.Pools), "pool"))
	}
	return nil
}

// loadTemplates fails only where trying again may help: starting empty
// during an outage would overwrite everything that was learned.
func (s *server) loadTemplates(ctx context.Context) error {
	switch err := s.templates.Load(ctx); {
	case err == nil, errors.Is(err, state.ErrAbsent):
		return nil
	case errors.Is(err, state.ErrDamaged), errors.Is(err, state.ErrNewerFormat), errors.Is(err, state.ErrMigration), apierrors.IsForbidden(err):
		s.Log.Warn("cannot load the learned templates, so they are learned again from the nodes", "error", err.Error())
		return nil
	default:
		return err
	}
}

func (s *server) readPause(ctx context.Context) error {
	was := s.pause.Paused()
	err := s.pause.Refresh(ctx)
	switch is := s.pause.Paused(); {
	case is && !was:
		s.Log.Warn("paused: every scale-up is allowed and no node is replaced")
	case was && !is:
		s.Log.Info("resumed")
	}
	return err
}

// refreshMachineSpecs has the machine specs looked up more often while a pod waits for a node.
func (s *server) refreshMachineSpecs(context.Context) {
	waiting := func(pod *corev1.Pod) bool {
		return time.Since(pod.CreationTimestamp.Time) > 5*time.Second && len(pod.Spec.SchedulingGates) == 0 && cluster.IsWorkloadPod(pod) && !cluster.IsExpendable(pod)
	}
	if slices.ContainsFunc(s.cluster.PendingPods(), waiting) {
		s.pools.RefreshMachineSpecs()
	}
}

func (s *server) refreshCerts(context.Context) error {
	changed, err := s.certs.Refresh()
	if changed {
		s.Log.Info("serving a new certificate", "expires", s.certs.Expiry())
	}
	return err
}
