package disruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// patience is how long a step may make no progress. The wait for a
	// replacement gets the pool's warmUp on top.
	patience = 10 * time.Minute
	// retryEvery spaces the calls to the API server and the cloud within a step.
	retryEvery = 5 * time.Second
	// deleteSettles is how long a delete that got no answer may yet take effect.
	deleteSettles = 3 * time.Minute
)

// A step is a stage of a rotation. Its value completes "node N is ...".
type step string

// The steps, in order.
const (
	seeking   step = "waiting for room for its pods"
	fencing   step = "about to be cordoned"
	cordoning step = "being cordoned"
	draining  step = "being drained"
)

// rotation is the replacement of one node.
type rotation struct {
	node, providerID string
	step             step
	// since is when the step began, or last made progress.
	since   time.Time
	retryAt time.Time
	// waitingOn is the latest reason for making no progress.
	waitingOn error
	// size is what the autoscaler has been asked to grow the pool to, or zero.
	size int

	// evictionsLeft is nil until the drain has counted the node's pods.
	evictionsLeft *int
	deleteSent    time.Time
}

func (rot *rotation) enter(next step, now time.Time) {
	rot.step, rot.since, rot.waitingOn = next, now, nil
}

// hitch is an error that time may cure. Any other from a step ends the rotation.
type hitch struct{ error }

func (r *Controller) advance(ctx context.Context, c *course, now time.Time) {
	rot := c.rotation
	node, joined := r.Cluster.Node(rot.providerID)
	if !joined || !stateOf(c.pool, rot.providerID).Live() {
		r.finish(c, now)
		return
	}

	err := r.halt(now)
	if c.pool.Settings.MaxNodeAge == 0 {
		err = errors.New("maxNodeAge was turned off")
	}
	if err == nil {
		err = r.takeStep(ctx, c, node, now)
	}
	limit := patience
	if rot.step == seeking {
		limit += lifecycle.WarmUp(c.pool)
	}
	if h, passing := errors.AsType[hitch](err); passing {
		rot.waitingOn, err = h.error, nil
	}
	if err == nil && now.Sub(rot.since) > limit {
		err = fmt.Errorf("no progress in %s while %s: %w", limit, rot.step, cmp.Or(rot.waitingOn, context.DeadlineExceeded))
	}
	// A node must not take pods again while its machine may be about to end.
	if err != nil && now.Sub(rot.deleteSent) > deleteSettles && !errors.Is(ctx.Err(), context.Canceled) {
		r.giveUp(c, node, err, now)
	}
}

func (r *Controller) takeStep(ctx context.Context, c *course, node *corev1.Node, now time.Time) error {
	switch c.rotation.step {
	case seeking:
		return r.seek(ctx, c, node, now)
	case fencing:
		return r.cordon(ctx, c, node, now)
	case cordoning:
		return r.confirm(ctx, c, node, now)
	default:
		return r.drain(ctx, c, node, now)
	}
}

// finish ends the rotation of a node that has gone, by whoever's hand.
func (r *Controller) finish(c *course, now time.Time) {
	if rot := c.rotation; !rot.deleteSent.IsZero() {
		node, joined := r.Cluster.Node(rot.providerID)
		if !joined {
			node = new(corev1.Node)
			node.Name = rot.node
		}
		r.outcomes.WithLabelValues(c.pool.ID, "rotated").Inc()
		r.tell(c, node, rotatedReason, "it was drained, and its machine is being deleted", now)
	}
	r.end(c)
}

// mayStart says why a drain may no longer begin, if so.
func (r *Controller) mayStart(p *pool.Pool, node *corev1.Node, now time.Time) error {
	return cmp.Or(r.Policy.MayRemove(p.ID, node.Name), r.unfit(p, r.census(p, node, now)))
}

func (r *Controller) seek(ctx context.Context, c *course, node *corev1.Node, now time.Time) error {
	rot := c.rotation
	if err := r.mayStart(c.pool, node, now); err != nil || now.Before(rot.retryAt) {
		return err
	}
	found, err := r.findRoom(ctx, c.pool, rot, node, now)
	if !found {
		rot.retryAt = now.Add(retryEvery)
		r.Policy.RequestReplacement(c.pool.ID, rot.node, rot.size)
		return err
	}
	// The floor keeps the replacement from here on. A minimum that stayed up
	// would have the autoscaler buy another once the old node had gone.
	r.Policy.RequestReplacement(c.pool.ID, rot.node, 0)
	rot.enter(fencing, time.Now())
	return nil
}

// lack says why the pool cannot spare the node as things are, if so.
func (r *Controller) lack(ctx context.Context, p *pool.Pool, node *corev1.Node, now time.Time) error {
	census := r.census(p, node, now)
	if keep := r.Policy.Report(p).WithoutReplacement; p.Target-census.arriving-len(census.unwell) <= keep {
		return fmt.Errorf("the pool must keep %d usable nodes", keep)
	}
	return r.seatAll(ctx, p, node.Name, false)
}

// findRoom reports whether the pool can spare the node. If not, it sets the size
// that would bring a replacement, unless one is at hand, or says why none would do.
func (r *Controller) findRoom(ctx context.Context, p *pool.Pool, rot *rotation, node *corev1.Node, now time.Time) (found bool, err error) {
	lack := r.lack(ctx, p, node, now)
	if _, unknown := errors.AsType[hitch](lack); lack == nil || unknown {
		return lack == nil, lack
	}
	census, standing := r.census(p, node, now), r.Policy.Report(p)
	rot.waitingOn = lack
	if rot.size > p.Target && standing.Unmet {
		rot.waitingOn = errors.New("the autoscaler has not ordered the replacement")
	}
	// A node on its way, or an idle one, may be the replacement from before a
	// crash or from the last try. Buying another each time would grow the pool.
	if rot.size > 0 || census.arriving > 0 {
		return false, nil
	}
	// Machines that are of no use count towards the target all the same.
	least := standing.WithoutReplacement + len(census.unwell)
	if census.idle > 0 && p.Target > least {
		return false, fmt.Errorf("%w, and no replacement is bought while the pool has an idle node", lack)
	}
	size := max(p.Target, least) + 1
	if size > p.Max {
		return false, fmt.Errorf("%w, and a replacement would take the pool past its maximum of %d", lack, p.Max)
	}
	if err := r.seatAll(ctx, p, node.Name, true); err != nil {
		return false, fmt.Errorf("even with a replacement, %w", err)
	}
	rot.size = size
	return false, nil
}

// cordon waits for the autoscaler to begin a loop under the claim. Until then it
// may be acting on the old floor, or on the raised minimum.
func (r *Controller) cordon(ctx context.Context, c *course, node *corev1.Node, now time.Time) error {
	rot := c.rotation
	if !r.LastRefresh().After(rot.since) || now.Before(rot.retryAt) {
		return nil
	}
	if err := r.mayStart(c.pool, node, now); err != nil {
		return err
	}
	if err := r.drainable(ctx, node, now); err != nil {
		rot.retryAt = now.Add(retryEvery)
		return hitch{err}
	}
	if err := r.lack(ctx, c.pool, node, now); err != nil {
		return err
	}
	err := r.setCordon(ctx, node, true)
	if apierrors.IsConflict(err) {
		return hitch{err}
	}
	if err != nil {
		return fmt.Errorf("cordoning it: %w", err)
	}
	rot.enter(cordoning, now)
	return nil
}

// confirm waits to see the cordon. The watch has then also delivered any taint
// that the autoscaler put on another node before it.
func (r *Controller) confirm(ctx context.Context, c *course, node *corev1.Node, now time.Time) error {
	if !cluster.IsRotating(node) {
		return nil
	}
	if err := r.Policy.MayRemove(c.pool.ID, node.Name); err != nil {
		return err
	}
	c.rotation.enter(draining, now)
	r.tell(c, node, drainingReason, "its pods all have room elsewhere", now)
	return r.drain(ctx, c, node, now)
}
