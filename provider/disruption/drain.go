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

// evictEvery gives the scheduler time to place one round of pods before the next is evicted.
const evictEvery = 500 * time.Millisecond

// maxLatePods is how many pods that arrive after the cordon are evicted too. Without a
// limit, a pod that tolerates the cordon could return and be evicted forever.
const maxLatePods = 3

// drain runs one round of a drain. It checks the cordon, the drain rules and the room again, and
// then evicts the pods that their disruption budgets allow, or terminates the instance if none are left.
func (c *Controller) drain(ctx context.Context, cmd *command, p *pool.Pool, node *corev1.Node, now time.Time) error {
	if !cluster.IsDraining(node) {
		return errors.New("someone uncordoned it")
	}
	emptied := cmd.waitingOn == nil && !slices.ContainsFunc(c.Cluster.PodsOn(node.Name), cluster.IsWorkloadPod)
	if now.Before(cmd.retryAt) && !emptied {
		return nil
	}
	cmd.retryAt, cmd.waitingOn = now.Add(retryEvery), nil

	if err := c.saveRemovals(ctx, p); err != nil {
		return retryableError{err}
	}
	toEvict, err := c.listPodsToEvict(ctx, cmd.reason, node, now)
	switch {
	case err != nil:
		return retryableError{err}
	case toEvict.blocker != nil:
		return toEvict.blocker
	case toEvict.terminating > 0:
		cmd.since = now // The pods' grace periods limit this wait.
	case len(toEvict.evictable) == 0:
		return c.terminateInstance(ctx, cmd, now)
	}
	if len(toEvict.evictable) == 0 {
		return nil
	}
	if cmd.evictionsLeft == nil {
		cmd.evictionsLeft = new(len(toEvict.evictable) + maxLatePods)
	}
	next, err := c.nextEvictions(ctx, cmd, toEvict.evictable, now)
	if errors.Is(err, errCacheBehind) || err == nil && len(next.pods) == 0 {
		cmd.retryAt = now.Add(2 * evictEvery)
	}
	if err != nil || len(next.pods) == 0 {
		return err
	}
	cmd.podCountByOwner = next.podCountByOwner
	return c.evict(ctx, cmd, next.pods, now)
}

// saveRemovals stores that a removal is in progress, so that minInterval still applies
// if the process crashes during it.
func (c *Controller) saveRemovals(ctx context.Context, p *pool.Pool) error {
	if p.Settings.Removals.MinInterval == 0 {
		return nil
	}
	return c.Policy.Save(ctx)
}

func (c *Controller) evict(ctx context.Context, cmd *command, pods []*corev1.Pod, now time.Time) error {
	var retryErr error
	for _, pod := range pods {
		if *cmd.evictionsLeft == 0 {
			return withFix(fmt.Errorf("pods such as %s/%s keep arriving in spite of the cordon", pod.Namespace, pod.Name),
				"remove their toleration of node.kubernetes.io/unschedulable")
		}
		if err := c.checkMayDisrupt(now); err != nil {
			return err
		}
		err := c.Client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			// A StatefulSet's next pod has the same name.
			DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
		})
		switch {
		case err == nil:
			*cmd.evictionsLeft--
			if cmd.reason == forCost {
				c.load.recordEviction(pod, now)
			}
			cmd.since, cmd.retryAt = now, now.Add(evictEvery)
		case apierrors.IsNotFound(err):
		case apierrors.IsForbidden(err):
			return fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err)
		case apierrors.IsTooManyRequests(err):
			retryErr = retryableError{withFix(fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err), budgetFix)}
		default:
			retryErr = retryableError{fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err)}
		}
	}
	return retryErr
}

func (c *Controller) terminateInstance(ctx context.Context, cmd *command, now time.Time) error {
	if now.Sub(cmd.since) > progressDeadline {
		// No more requests are sent, but the last one may still take effect.
		return retryableError{withFix(errors.New("the cloud does not delete its instance"),
			"check that nodeweir may terminate the instance, and that it is not protected")}
	}
	err := c.Pools.Delete(ctx, cmd.nodes[0].pool, []string{cmd.nodes[0].providerID})
	// The pool rejects a repeated delete while an earlier one may still take effect, so
	// only a rejection of the first attempt is final.
	if errors.Is(err, pool.ErrUnsafe) && cmd.deleteSent.IsZero() || errors.Is(err, pool.ErrOutOfBounds) {
		return err
	}
	cmd.deleteSent, c.lastDelete = now, now
	if err != nil {
		return retryableError{err}
	}
	c.finishNode(cmd, now)
	return nil
}
