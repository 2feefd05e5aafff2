package guard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

const (
	// Watches normally trail the autoscaler's by a few milliseconds at most.
	catchUpTimeout       = 1500 * time.Millisecond
	catchUpPoll          = 2 * time.Millisecond
	concurrentClaimReads = 8
)

type claimSet = sets.Set[types.NamespacedName]

// catchUp waits until the watches have delivered the request's pods, their claims and
// their volumes. It does not wait for Nodes. A claim that looks unbound or unknown is rechecked
// with the API server, and may turn out to be bound.
func (g *Guard) catchUp(ctx context.Context, request Request) (recheckedClaims claimSet, _ error) {
	if err := g.config.Cluster.Stale(); err != nil {
		return nil, fmt.Errorf("%w: %w", errStale, err)
	}
	catchUpCtx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()

	pods := slices.DeleteFunc(slices.Clone(request.Pods), func(pod Pod) bool { return pod.synthetic })
	if err := waitForAll(catchUpCtx, pods, func(pod Pod) bool { return g.config.Cluster.SawPodsUpTo(pod.ResourceVersion) }); err != nil {
		return nil, fmt.Errorf("%w: the autoscaler has seen newer pods", errStale)
	}
	claims, unbound, err := g.claimsOf(ctx, pods)
	if err != nil {
		return nil, err
	}
	if err := g.catchUpWithClaims(catchUpCtx, unbound); err != nil {
		return nil, fmt.Errorf("%w: confirming that a claim is unbound: %w", errStale, err)
	}
	// If a volume never arrives, its pod fits no node and so is not held.
	_ = waitForAll(catchUpCtx, claims, g.hasVolumeIfBound)
	return unbound, nil
}

// claimsOf lists the claims of the pods that are still pending.
func (g *Guard) claimsOf(ctx context.Context, pods []Pod) (all []types.NamespacedName, unbound claimSet, err error) {
	unbound = claimSet{}
	err = g.config.Scheduler.WithSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		for _, requestPod := range pods {
			pod, pending := snapshot.PendingPod(requestPod.Namespace, requestPod.Name)
			if !pending {
				continue
			}
			for _, name := range cluster.ClaimNames(pod.Pod) {
				claim := types.NamespacedName{Namespace: pod.Namespace, Name: name}
				all = append(all, claim)
				if state := snapshot.ClaimStateOf(pod.Namespace, name); awaitsVolume(state) || state == scheduling.ClaimUnknown {
					unbound.Insert(claim)
				}
			}
		}
		return nil
	})
	return all, unbound, err
}

func awaitsVolume(state scheduling.ClaimState) bool {
	return state == scheduling.ClaimUnboundImmediate || state == scheduling.ClaimProvisioning
}

// catchUpWithClaims reads each claim from the API server, and waits until the watch has reached that version.
func (g *Guard) catchUpWithClaims(ctx context.Context, claims claimSet) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(concurrentClaimReads)
	for claim := range claims {
		reads.Go(func() error {
			live, err := g.config.Claims.PersistentVolumeClaims(claim.Namespace).Get(ctx, claim.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return nil
			} else if err != nil {
				return err
			}
			return waitForAll(ctx, []string{live.ResourceVersion}, g.config.Cluster.SawClaimsUpTo)
		})
	}
	return reads.Wait()
}

func (g *Guard) hasVolumeIfBound(name types.NamespacedName) bool {
	claim, found := g.config.Cluster.Claim(name.Namespace, name.Name)
	if !found || !scheduling.IsClaimBound(claim) {
		return true
	}
	_, found = g.config.Cluster.Volume(claim.Spec.VolumeName)
	return found
}

func waitForAll[T any](ctx context.Context, items []T, arrived func(T) bool) error {
	return wait.PollUntilContextCancel(ctx, catchUpPoll, true /* immediate */, func(context.Context) (bool, error) {
		for len(items) > 0 && arrived(items[0]) {
			items = items[1:]
		}
		return len(items) == 0, nil
	})
}
