package disruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// simulationTimeout includes any wait for the guard, whose verdicts have priority for the snapshot.
const simulationTimeout = 5 * time.Second

// recreatedWithin is how long a controller may take to replace a pod that has gone. A Job
// waits 10 s, and longer after each failure. A workload that has shrunk never replaces it.
const recreatedWithin = 30 * time.Second

var errNoFit = withFix(errors.New("fits no node that is staying"), "add a node that the pod fits, or relax its scheduling constraints")

var errCacheBehind = errors.New("has pods that nodeweir's watch has yet to show")

// drainSimulation is a snapshot with the nodes that a move's pods may go to.
type drainSimulation struct {
	snapshot     *scheduling.Snapshot
	destinations []*scheduling.Node
	// firstNodePods are the recreated pods of the move's first node. Its present pods have been taken out
	// of the snapshot.
	firstNodePods []*scheduling.Pod
}

// withSimulation gives use a simulation. withReplacement adds a copy of the move's first node.
func (c *Controller) withSimulation(ctx context.Context, cmd *command, withReplacement bool, use func(drainSimulation) error) error {
	ctx, cancel := context.WithTimeout(ctx, simulationTimeout)
	defer cancel()
	err := c.Scheduler.WithBackgroundSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		node, found := snapshot.Node(cmd.nodes[0].name)
		if !found {
			return fmt.Errorf("node %s has gone", cmd.nodes[0].name)
		}
		s := drainSimulation{snapshot: snapshot, destinations: c.destinations(snapshot, cmd)}
		if withReplacement {
			replacement := replacementFor(node.Node)
			s.destinations = append(s.destinations, snapshot.AddNode(replacement, snapshot.DaemonPods(replacement), node.Name))
		}
		s.firstNodePods = plan.RecreatedPods(snapshot.RemoveWorkload(node))
		// A cancelled snapshot finds no node, which says nothing of the pods.
		if err := use(s); !snapshot.ContextDone() {
			return err
		}
		return nil
	})
	if err != nil && !errors.Is(err, errNoFit) {
		return retryableError{fmt.Errorf("looking for room: %w", err)}
	}
	return err
}

// placeCompeting gives room to pending pods and to those of other drains, and returns how many found some.
func (s drainSimulation) placeCompeting() int {
	return len(plan.PlaceCompeting(s.snapshot, scheduling.NewNodeSet(s.destinations...)))
}

// removeWorkload empties a node, unless it has gone, and returns its recreated pods.
func (s drainSimulation) removeWorkload(old oldNode) []*scheduling.Pod {
	if node, found := s.snapshot.Node(old.name); found {
		return plan.RecreatedPods(s.snapshot.RemoveWorkload(node))
	}
	return nil
}

// place returns errNoFit unless the scheduler would find a node for each pod.
func (s drainSimulation) place(pods []*scheduling.Pod) ([]*scheduling.Node, error) {
	placed := plan.PlaceEvicted(s.snapshot, pods, s.destinations)
	if i := slices.Index(placed, nil); i >= 0 {
		return nil, fmt.Errorf("pod %s/%s %w", pods[i].Namespace, pods[i].Name, errNoFit)
	}
	return placed, nil
}

// checkPodsFit returns errNoFit unless the pods of all of a move's nodes fit on others.
// withReplacement asks whether ordering a copy of the first would help.
func (c *Controller) checkPodsFit(ctx context.Context, cmd *command, withReplacement bool) error {
	return c.withSimulation(ctx, cmd, withReplacement, func(s drainSimulation) error {
		s.placeCompeting()
		_, err := s.place(s.firstNodePods)
		for _, old := range cmd.nodes[1:] {
			if err == nil {
				_, err = s.place(s.removeWorkload(old))
			}
		}
		return err
	})
}

// evictionRound is pods to evict at once.
type evictionRound struct {
	pods []*corev1.Pod
	// podCountByOwner is how many pods each of their controllers had before the evictions.
	podCountByOwner map[types.UID]int
	// knownPodsByNode has, for each node that they are expected to land on, the pods that the snapshot shows there.
	knownPodsByNode map[string]sets.Set[types.UID]
}

// nextEvictions returns the pods to evict now, which may be none, or errNoFit unless all
// of the node's pods have room.
//
// The scheduler may put a small pod in the only gap that a large one fits. So the largest go first, and
// pods go together only if their order cannot matter: they are of one class, or one node has room for
// all of them and for the pods of the move's later nodes. In a sequence only pods of one class go
// together, since the order also decides where they land.
//
// No pod is evicted while the last round's pods have yet to be recreated, or if this round would take
// room that pending pods or the pods of another drain need.
func (c *Controller) nextEvictions(ctx context.Context, cmd *command, evictable []*corev1.Pod, now time.Time) (next evictionRound, err error) {
	err = c.withSimulation(ctx, cmd, false, func(s drainSimulation) (err error) {
		next = evictionRound{}
		for owner, count := range cmd.podCountByOwner {
			if s.snapshot.CountPodsOwnedBy(owner) < count && now.Sub(cmd.since) < recreatedWithin {
				return nil
			}
		}
		var recreated []*scheduling.Pod
		competingPlaced := 0
		s.snapshot.Fork(func() {
			competingPlaced = s.placeCompeting()
			next, recreated, err = s.nextRound(evictable, cmd.nodes[1:], c.inSequence(cmd))
		})
		if competingPlaced > 0 {
			if plan.PlaceEvicted(s.snapshot, recreated, s.destinations); s.placeCompeting() < competingPlaced {
				next = evictionRound{}
			}
		}
		return err
	})
	if err != nil {
		return evictionRound{}, err
	}
	return next, c.checkNoUnknownPods(ctx, next.knownPodsByNode)
}

// nextRound chooses the pods to evict together, by the rules of nextEvictions. It also returns the pods
// that will be recreated for them.
func (s drainSimulation) nextRound(evictable []*corev1.Pod, later []oldNode, onlyEqual bool) (next evictionRound, recreated []*scheduling.Pod, err error) {
	var placed []*scheduling.Node
	if s.snapshot.Fork(func() { placed, err = s.place(s.firstNodePods) }); err != nil || len(placed) == 0 {
		return evictionRound{}, nil, err
	}
	next = evictionRound{podCountByOwner: map[types.UID]int{}, knownPodsByNode: map[string]sets.Set[types.UID]{}}
	oneNode, allFitOneNode := scheduling.NewNodeSet(placed[0]), !onlyEqual
	for _, old := range later {
		for _, pod := range s.removeWorkload(old) {
			allFitOneNode = allFitOneNode && s.snapshot.Schedule(pod, oneNode) != nil
		}
	}
	for j, pod := range s.firstNodePods {
		allFitOneNode = allFitOneNode && s.snapshot.Schedule(pod, oneNode) != nil
		i := slices.IndexFunc(evictable, func(e *corev1.Pod) bool { return e.Namespace == pod.Namespace && e.Name == pod.Name })
		if i < 0 || !allFitOneNode && pod.Class() != s.firstNodePods[0].Class() {
			continue
		}
		next.pods, recreated = append(next.pods, evictable[i]), append(recreated, pod)
		if owner := metav1.GetControllerOfNoCopy(pod.Pod); owner != nil {
			next.podCountByOwner[owner.UID] = s.snapshot.CountPodsOwnedBy(owner.UID)
		}
		if to := placed[j]; next.knownPodsByNode[to.Name] == nil {
			next.knownPodsByNode[to.Name] = podUIDs(to)
		}
	}
	return next, recreated, nil
}

func podUIDs(node *scheduling.Node) sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for pod := range node.Pods() {
		uids.Insert(pod.UID)
	}
	return uids
}

// checkNoUnknownPods asks the API server whether some nodes have pods that a simulation did
// not know of. A watch can stall without failing, and then shows room that has been taken.
func (c *Controller) checkNoUnknownPods(ctx context.Context, expected map[string]sets.Set[types.UID]) error {
	for node, known := range expected {
		pods, err := c.listPodsOn(ctx, node)
		if err != nil {
			return retryableError{fmt.Errorf("listing the pods of node %s: %w", node, err)}
		}
		if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !podutil.IsPodTerminal(&pod) && !known.Has(pod.UID) }) {
			return retryableError{fmt.Errorf("node %s %w", node, errCacheBehind)}
		}
	}
	return nil
}

// destinations returns the usable nodes that nothing is about to remove. Consolidation
// counts only on the pools that ask for it.
func (c *Controller) destinations(snapshot *scheduling.Snapshot, cmd *command) (nodes []*scheduling.Node) {
	pools, protected, leaving := c.Pools.Snapshot(), cmd.reservedPools(), map[string]bool{}
	for _, other := range append([]*command{cmd}, c.commands...) {
		for _, old := range other.nodes {
			leaving[old.name] = true
		}
	}
	terminating := pools.Deleting()
	for node := range snapshot.Nodes() {
		owner, managed := pools.ForInstance(node.Spec.ProviderID)
		switch {
		case !node.Usable() || leaving[node.Name] || terminating[node.Spec.ProviderID]:
		case cmd.reason == forCost && (!managed || !forCost.enabledIn(owner)):
		case cluster.HasTaintKey(node.Node, cluster.DeletionCandidateTaint) && (!managed || !slices.Contains(protected, owner.ID)):
		default:
			nodes = append(nodes, node)
		}
	}
	slices.SortFunc(nodes, func(a, b *scheduling.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

func replacementFor(node *corev1.Node) *corev1.Node {
	replacement := scheduling.NodeFromTemplate(node, "replacement")
	replacement.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), cluster.IsTransientTaint)
	return replacement
}
