package disruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

const (
	// lookAgainAfter spaces the looks at a node that cannot be drained.
	lookAgainAfter = 2 * time.Minute
	// rest is what a pool gets after a rotation is given up. A claim restarts the
	// autoscaler's unneeded timers, ten minutes by default, so with less a run of
	// failures would stop scale-down for good.
	rest = 15 * time.Minute
	// longestRetry caps the node's own wait, which doubles each time.
	longestRetry = 2 * time.Hour
)

// course is rotation in one pool: its plan, and the one node under way.
type course struct {
	*plan
	rotation *rotation
	// blocked is what stands in the way of the whole pool, or nil.
	blocked   error
	restUntil time.Time
	// setbacks are the nodes that have been passed over, by name.
	setbacks map[string]setback
	told     map[string]telling
}

type setback struct {
	cause   error
	retryAt time.Time
	// wait is the last of the waits that followed a rotation given up.
	wait time.Duration
}

func (c *course) rotates(node string) bool {
	return c != nil && c.rotation != nil && c.rotation.node == node
}

func (c *course) replan(pl *plan) {
	c.plan = pl
	gone := func(node string) bool {
		return !slices.ContainsFunc(pl.expiries, func(e expiry) bool { return e.Node == node })
	}
	maps.DeleteFunc(c.setbacks, func(node string, _ setback) bool { return gone(node) })
	maps.DeleteFunc(c.told, func(node string, _ telling) bool { return gone(node) })
}

func (c *course) hasWork(now time.Time) bool {
	return len(c.due(now)) > 0 || slices.ContainsFunc(c.expiries, func(e expiry) bool { return e.needsFixing(now) })
}

// halt says why nothing may be rotated in any pool, if so.
func (r *Controller) halt(now time.Time) error {
	switch paused, known := r.Paused(); {
	case paused:
		return errors.New("nodeweir is paused")
	case !r.called(now):
		return errors.New("the autoscaler is not calling this replica")
	case !r.Cluster.Synced():
		return hitch{errors.New("the cluster cannot be watched")}
	case !known:
		return hitch{errors.New("the pause switch cannot be read")}
	}
	return nil
}

// steer takes a pool one step on.
func (r *Controller) steer(ctx context.Context, c *course, now time.Time) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if c.rotation != nil {
		r.advance(ctx, c, now)
		return
	}
	if c.blocked = r.halt(now); c.blocked == nil {
		c.blocked = r.fixExpiries(ctx, c.plan, now)
	}
	due := c.due(now)
	if len(due) == 0 {
		return
	}
	// The longest unconsidered comes first, so that stuck nodes starve no other.
	next := slices.MinFunc(due, func(a, b expiry) int { return c.setbacks[a.Node].retryAt.Compare(c.setbacks[b.Node].retryAt) })
	if node, joined := r.Cluster.Node(next.providerID); joined && !now.Before(c.setbacks[next.Node].retryAt) {
		r.consider(ctx, c, node, now)
	}
}

// consider begins the rotation of a node that is due, if nothing speaks against it.
func (r *Controller) consider(ctx context.Context, c *course, node *corev1.Node, now time.Time) {
	p := c.pool
	// Waiting for its turn is no fault, and needs no Event.
	if now.Before(c.restUntil) || !c.starts.Has(now) || r.Policy.MayRemove(p.ID, node.Name) != nil {
		return
	}
	if c.blocked == nil {
		census := r.census(p, node, now)
		c.blocked = cmp.Or(r.unfit(p, census), mayBeUpgrading(p, census), r.remember(ctx, p))
	}
	if c.blocked != nil {
		r.tell(c, node, blockedReason, c.blocked.Error(), now)
		return
	}

	rot := &rotation{node: node.Name, providerID: node.Spec.ProviderID, step: seeking, since: now}
	err := r.drainable(ctx, node, now)
	if err == nil {
		_, err = r.findRoom(ctx, p, rot, node, now)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	if err != nil {
		c.setbacks[node.Name] = setback{err, now.Add(lookAgainAfter), c.setbacks[node.Name].wait}
		r.tell(c, node, blockedReason, err.Error(), now)
		return
	}
	c.rotation = rot
	r.Policy.RequestReplacement(p.ID, rot.node, rot.size)
	r.tell(c, node, startedReason, "it is due under maxNodeAge "+p.Settings.MaxNodeAge.String(), now)
}

// drainable says why a drain of the node must not start now, if so.
func (r *Controller) drainable(ctx context.Context, node *corev1.Node, now time.Time) error {
	if !cluster.IsUsable(node) {
		return errors.New("it is unready, or someone else has cordoned it")
	}
	t, err := r.inspect(ctx, node, now)
	return errors.Join(err, t.veto, t.spent)
}

// end closes a pool's rotation. A node that is still marked is a stray from then on.
func (r *Controller) end(c *course) {
	c.rotation = nil
	r.Policy.EndReplacement(c.pool.ID)
}

// giveUp ends a rotation that cannot go on, to try again later.
func (r *Controller) giveUp(c *course, node *corev1.Node, cause error, now time.Time) {
	wait := min(max(rest, 2*c.setbacks[node.Name].wait), longestRetry)
	c.setbacks[node.Name], c.restUntil = setback{cause, now.Add(wait), wait}, now.Add(rest)
	r.outcomes.WithLabelValues(c.pool.ID, "undone").Inc()
	r.tell(c, node, undoneReason, fmt.Sprintf("%v; next try in %s at the earliest", cause, wait), now)
	r.end(c)
}
