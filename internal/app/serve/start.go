package serve

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/progress"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
)

// syncPatience is the least that the provider waits for the guard's watches. The
// first loop after a restart is when nodes get bought twice, so it is worth a
// wait; but a watch that fails must not stop the cluster from scaling.
const syncPatience = 20 * time.Second

const pauseChore = "pause"

// start sets the parts going under partsCtx, and returns true once they can
// answer. It gives up when ctx ends.
func (s *server) start(ctx, partsCtx context.Context) bool {
	run := func(part func(context.Context)) { s.background.Go(func() { part(partsCtx) }) }
	repeat := func(c chore) { run(func(ctx context.Context) { s.chores.repeat(ctx, c) }) }

	run(s.cluster.Run)
	pause := chore{pauseChore, "nodeweir pause and resume have no effect", 2 * time.Second, s.readPause}
	// A pause must hold from the first verdict.
	done := s.showProgress("the pause switch")
	s.chores.attempt(ctx, pause)
	done()
	repeat(pause)
	run(s.guard.Run)

	publisher := status.NewPublisher(s.client, s.namespace)
	repeat(chore{"status", "nodeweir's commands cannot see its state", 3 * time.Second, func(ctx context.Context) error {
		return publisher.Publish(ctx, s.status())
	}})
	repeat(chore{"certificates", "the last good certificate stays in use", 5 * time.Second, s.refreshCerts})
	// Reloading starts before discovery succeeds, since an edit may be the cure.
	repeat(chore{"config", status.ConfigRefused, time.Second, func(context.Context) error {
		return s.reloader.check(partsCtx)
	}})

	s.awaitCluster(ctx)
	if !s.await(ctx, "the pools", chore{"discovery", status.NoPoolServed, time.Second, s.discover}) {
		return false
	}
	run(s.pools.Run)
	if !s.await(ctx, "the learned templates", chore{"templates", status.NoPoolServed, time.Second, s.recallTemplates}) {
		return false
	}
	s.templates.Observe(time.Now())
	run(s.templates.Run)
	s.startPolicy(run, repeat)
	return true
}

// showProgress logs what a slow step of the start is waiting for.
func (s *server) showProgress(awaited string) (done func()) {
	return progress.Show(func(elapsed time.Duration) {
		s.Log.Info("still starting", "waitingFor", awaited, "elapsed", elapsed.String())
	})
}

func (s *server) await(ctx context.Context, awaited string, c chore) bool {
	defer s.showProgress(awaited)()
	return s.chores.untilDone(ctx, c)
}

func (s *server) awaitCluster(ctx context.Context) {
	defer s.showProgress("the cluster")()
	if err := awaitSync(ctx, s.cluster, syncPatience); err != nil && ctx.Err() == nil {
		s.Log.Warn("starting without a full view of the cluster; the guard lets everything through until it has one", "error", err.Error())
	}
	s.guard.Follow(ctx)
}

func (s *server) discover(ctx context.Context) error {
	s.discovering.Lock()
	defer s.discovering.Unlock()
	if err := s.pools.Load(ctx); err != nil || len(s.pools.Snapshot().All()) > 0 {
		return err
	}
	// A mistyped tag is valid. Turning ready would have a rollout end the replica that works.
	other, err := status.Installed(ctx, s.client, s.namespace)
	if err == nil && other.Server != nil && other.Server.Replica != s.replica && !other.Stale(time.Now()) && len(other.Pools) > 0 {
		return fmt.Errorf("this replica selects no group, while %s serves %s: check the region or project, and the tags or names",
			other.Server.Replica, phrase.Count(len(other.Pools), "pool"))
	}
	return nil
}

// recallTemplates fails only where trying again may help: starting afresh
// during an outage would overwrite everything that was learned.
func (s *server) recallTemplates(ctx context.Context) error {
	switch err := s.templates.Load(ctx); {
	case err == nil, errors.Is(err, state.ErrAbsent):
		return nil
	case errors.Is(err, state.ErrDamaged), errors.Is(err, state.ErrNewerFormat), apierrors.IsForbidden(err):
		s.Log.Warn("learning templates afresh", "error", err.Error())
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
		s.Log.Warn("paused: every scale-up is let through and no node is rotated")
	case was && !is:
		s.Log.Info("resumed")
	}
	return err
}

func (s *server) refreshCerts(context.Context) error {
	changed, err := s.certs.Refresh()
	if changed {
		s.Log.Info("serving a new certificate", "expires", s.certs.Expiry())
	}
	return err
}
