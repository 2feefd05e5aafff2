package guard

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A controller creates a burst of pods over several seconds, and the autoscaler asks
// about the first at once. A node chosen for that pod alone would be too small, so
// the plan also has the pods that the controller is yet to create.
const (
	// A pod under youngPodAge old may be followed by more like it, and the autoscaler may not have seen it yet.
	youngPodAge = 5 * time.Second
	// maxOwners and ownerTimeout keep the reads from delaying the verdict.
	maxOwners    = 16
	ownerTimeout = 100 * time.Millisecond
	// maxFuturePods bounds the copies for one controller. It is enough to choose a size of node.
	maxFuturePods = 200
)

// Owners reads the controllers of pods. cluster.Owners is one.
type Owners interface {
	WantedPods(ctx context.Context, namespace string, owner metav1.OwnerReference) (int, error)
}

// desiredPodsByOwner returns how many pods each young pod's controller wants, by the
// controller's UID. A controller that cannot be read is left out.
func (g *Guard) desiredPodsByOwner(ctx context.Context, request Request) map[types.UID]int {
	owners := map[types.UID]Pod{}
	for _, pod := range request.Pods {
		if pod.owner.UID != "" && !pod.synthetic && time.Since(pod.created) < youngPodAge && len(owners) < maxOwners {
			owners[pod.owner.UID] = pod
		}
	}
	ctx, cancel := context.WithTimeout(ctx, ownerTimeout)
	defer cancel()
	var mu sync.Mutex
	var reads sync.WaitGroup
	desired := map[types.UID]int{}
	for uid, pod := range owners {
		reads.Go(func() {
			count, err := g.config.Owners.WantedPods(ctx, pod.Namespace, pod.owner)
			if err != nil {
				g.config.Log.Debug("cannot read a pod's controller; planning without its next pods", "pod", pod.NamespacedName, "error", err)
				return
			}
			mu.Lock()
			defer mu.Unlock()
			desired[uid] = count
		})
	}
	reads.Wait()
	return desired
}

// futurePods has a copy of a pending pod for each that its controller is yet to create.
func (e *evaluator) futurePods(unplaced []*pendingPod) (future []*pendingPod) {
	done := map[types.UID]bool{}
	for _, p := range unplaced {
		owner := metav1.GetControllerOfNoCopy(p.Pod.Pod)
		// A pod with a claim cannot be copied, since the real next pod would have a claim of its own. The
		// snapshot keeps only the volumes that affect scheduling, so a pod with any volume is skipped.
		if owner == nil || done[owner.UID] || len(p.Spec.Volumes) > 0 || !p.needsNode() {
			continue
		}
		done[owner.UID] = true
		for range min(e.desiredPods[owner.UID]-e.snapshot.CountPodsOwnedBy(owner.UID), maxFuturePods) {
			future = append(future, &pendingPod{Pod: p.Pod})
		}
	}
	return future
}
