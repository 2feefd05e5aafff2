package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// latecomers is how many pods that arrive after the cordon are evicted too. A pod
// that tolerates a cordon may otherwise come back, and be evicted, without end.
const latecomers = 3

// drain is one round: it checks everything afresh, and then evicts what the
// disruption budgets allow, or deletes the machine once nothing is left.
func (r *Controller) drain(ctx context.Context, c *course, node *corev1.Node, now time.Time) error {
	rot := c.rotation
	if !cluster.IsRotating(node) {
		return errors.New("someone uncordoned it")
	}
	emptied := rot.waitingOn == nil && !slices.ContainsFunc(r.Cluster.PodsOn(node.Name), cluster.IsWorkloadPod)
	if now.Before(rot.retryAt) && !emptied {
		return nil
	}
	rot.retryAt, rot.waitingOn = now.Add(retryEvery), nil

	if err := r.remember(ctx, c.pool); err != nil {
		return hitch{err}
	}
	t, err := r.inspect(ctx, node, now)
	switch {
	case err != nil:
		return hitch{err}
	case t.veto != nil:
		return t.veto
	case t.terminating > 0:
		rot.since = now // Its grace period bounds this wait.
	case len(t.evictable) == 0:
		return r.deleteMachine(ctx, c, now)
	}
	if len(t.evictable) == 0 {
		return nil
	}
	if err := r.seatAll(ctx, c.pool, node.Name, false); err != nil {
		return err
	}
	return r.evict(ctx, rot, t.evictable, now)
}

// remember makes sure that pacing knows of a removal, even if the process ends
// in the middle of it.
func (r *Controller) remember(ctx context.Context, p *pool.Pool) error {
	if p.Settings.Removals.MinInterval == 0 {
		return nil
	}
	return r.Policy.Save(ctx)
}

func (r *Controller) evict(ctx context.Context, rot *rotation, pods []*corev1.Pod, now time.Time) error {
	if rot.evictionsLeft == nil {
		rot.evictionsLeft = new(len(pods) + latecomers)
	}
	var refusal error
	for _, pod := range pods {
		if *rot.evictionsLeft == 0 {
			return fmt.Errorf("pods such as %s/%s keep arriving in spite of the cordon", pod.Namespace, pod.Name)
		}
		if err := r.halt(now); err != nil {
			return err
		}
		err := r.Client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			// A StatefulSet's next pod has the same name.
			DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
		})
		switch {
		case err == nil:
			*rot.evictionsLeft--
			rot.since = now
		case apierrors.IsNotFound(err):
		case apierrors.IsForbidden(err):
			return fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err)
		default:
			refusal = hitch{fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err)}
		}
	}
	return refusal
}

func (r *Controller) deleteMachine(ctx context.Context, c *course, now time.Time) error {
	rot := c.rotation
	if now.Sub(rot.since) > patience {
		return hitch{errors.New("the cloud does not delete its machine")} // The last try has yet to settle.
	}
	err := r.Pools.Delete(ctx, c.pool.ID, []string{rot.providerID})
	// A repeat is refused for as long as an earlier try may still take effect.
	if errors.Is(err, pool.ErrRefused) && rot.deleteSent.IsZero() || errors.Is(err, pool.ErrOutOfBounds) {
		return err
	}
	rot.deleteSent, r.lastDelete = now, now
	if err != nil {
		return hitch{err}
	}
	r.finish(c, now)
	return nil
}
