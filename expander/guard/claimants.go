package guard

import (
	"cmp"
	"slices"

	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// claimant is a pod that wants room.
type claimant struct {
	// Pod is nil for a pod of the request that is not pending in the view.
	*scheduling.Pod
	// watch is set for the pods of the request. The others take room and may be
	// demand, but the autoscaler is not being kept from helping them.
	watch *watch
	// demands says that the pod is a reason to buy a node if it is left without room.
	demands bool
	// insists says that it is one even if it finds room.
	insists bool
	// opaque says that the filters here do not decide where it goes.
	opaque bool

	seated bool
	// stuck says that a ready node has room, but that waiting for it has run out.
	stuck bool
	hold  hold
	// ruledOut names the first pool that is meant for the pod, but cannot help it.
	ruledOut hold
}

func (c *claimant) needy() bool { return c.demands && c.hold.reason == "" }

// unjudged reports that the guard cannot even say how many nodes the pod needs.
func (c *claimant) unjudged() bool { return c.needy() && (c.Pod == nil || c.opaque) }

// enlist gathers every pod that wants room, not only the request's: the
// autoscaler has already promised room to those that it left out.
func (j *judge) enlist(asked []Pod) {
	enlisted := make(map[*scheduling.Pod]*claimant, len(asked))
	for _, pod := range asked {
		c := j.find(pod)
		if c.Pod != nil && enlisted[c.Pod] != nil {
			c = enlisted[c.Pod]
		} else if c.Pod != nil {
			enlisted[c.Pod] = c
			j.queue = append(j.queue, c)
		}
		j.asked = append(j.asked, c)
	}
	for pod := range j.view.Pending() {
		if enlisted[pod] == nil && pod.InSchedulingQueue() && !j.seatIfPromised(pod) {
			j.queue = append(j.queue, &claimant{Pod: pod, demands: unschedulable(pod.Pod) && !cluster.IsExpendable(pod.Pod)})
		}
	}
	j.enlistEvicted()

	slices.SortFunc(j.queue, func(a, b *claimant) int {
		if byPriority := cmp.Compare(b.Priority(), a.Priority()); byPriority != 0 {
			return byPriority
		}
		if leftOut := a.watch == nil; leftOut != (b.watch == nil) {
			if leftOut {
				return -1
			}
			return 1
		}
		return scheduling.LargestFirst(a.Pod, b.Pod)
	})
}

// find looks a pod of the request up in the view, which has caught up with it.
func (j *judge) find(asked Pod) *claimant {
	if asked.standsIn {
		return &claimant{demands: true}
	}
	if pod, pending := j.view.PendingPod(asked.Namespace, asked.Name); pending && pod.UID == asked.UID && pod.DeletionTimestamp == nil {
		opaque := placedOtherwise(pod.Pod)
		return &claimant{Pod: pod, watch: j.clocks.watch(pod), demands: true, opaque: opaque, insists: opaque || cluster.OptsOutOfGuard(pod.Pod)}
	}
	if pod, bound := j.view.BoundPod(asked.Namespace, asked.Name); bound && pod.UID == asked.UID {
		if node, exists := j.view.Node(pod.Spec.NodeName); !exists || cluster.IsLeaving(node.Node) {
			return &claimant{demands: true}
		}
	}
	return &claimant{hold: hold{reason: Gone}}
}

// seatIfPromised deals with a pod that only one node will do for.
func (j *judge) seatIfPromised(pod *scheduling.Pod) bool {
	if node, nominated := j.view.Node(pod.Status.NominatedNodeName); nominated {
		j.view.AssumePod(pod, node)
		return true
	}
	if cluster.DaemonSetOf(pod.Pod) == "" {
		return false
	}
	name, _ := daemonutil.GetTargetNodeName(pod.Pod)
	if node, exists := j.view.Node(name); exists {
		j.view.Schedule(pod, scheduling.NewNodeSet(node))
	}
	return true
}

// enlistEvicted adds the replacements for the pods of nodes that are being drained.
func (j *judge) enlistEvicted() {
	for node := range j.view.Nodes() {
		if node.Usable() || !cluster.IsLeaving(node.Node) {
			continue
		}
		for _, pod := range j.view.RemoveWorkload(node) {
			if pod.DeletionTimestamp == nil {
				j.queue = append(j.queue, &claimant{Pod: scheduling.NewPod(pod)})
			}
		}
	}
}
