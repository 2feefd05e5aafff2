package guard

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

const (
	reconsiderEvery = 3 * time.Second
	// maxReconsidered kinds of pod are tried on every pool, while a verdict may be waiting for the view.
	maxReconsidered = 100
)

// reconsiderPools drops the beliefs about pools that keep a pod waiting for nothing.
// It cannot be left to a verdict, since they also keep the autoscaler from asking.
// It returns the IDs of the pools with an order that another pool could stand in for.
func (j *judge) reconsiderPools() (replaceable sets.Set[string]) {
	r := reconsideration{judge: j, waiting: j.unschedulableClasses(), newNodes: map[string]*newNode{}}
	retries, daemons := sets.New[string](), map[string]corev1.ResourceList{}
	replaceable = sets.New[string]()
	r.unserved = slices.DeleteFunc(slices.Clone(r.waiting), r.canBeServed)
	for _, p := range j.pools.Pools() {
		if r.hasPhase(p, lifecycle.Ordered) && r.hasAlternative(p, func(*pool.Pool) bool { return true }) {
			replaceable.Insert(p.ID)
		}
		if r.betterServedElsewhere(p) {
			j.templates.ExpireSlowNodes(p)
		}
		if len(r.unserved) == 0 {
			continue
		}
		if hoped, due := j.templates.ProbeTemplate(p); due && r.onlyHope(p, hoped) {
			retries.Insert(p.ID)
		}
		if requests := r.daemonsInTheWay(p); requests != nil {
			daemons[p.ID] = requests
		}
	}
	j.templates.SetOverrides(template.Overrides{Probing: retries, DaemonSetRequests: daemons})
	return replaceable
}

type reconsideration struct {
	*judge
	// unserved are those of the waiting pods that no pool can serve.
	waiting, unserved []*scheduling.Pod
	newNodes          map[string]*newNode
}

// newNode is a pool's next node, as far as it is known.
type newNode struct {
	node    *corev1.Node
	daemons corev1.ResourceList
	shape   scheduling.EmptyNode
}

// betterServedElsewhere reports whether a pod waits for a slow node of the pool,
// when the autoscaler alone would by now have turned to another that may be quicker.
// An operator who sets warmUp has said how long to wait.
func (r reconsideration) betterServedElsewhere(p *pool.Pool) bool {
	return p.Settings.WarmUp == 0 && r.hasSlowNode(p) &&
		r.hasAlternative(p, func(other *pool.Pool) bool { return !r.templates.StartsSlowly(other) && !r.hasSlowNode(other) })
}

// hasAlternative reports whether a waiting pod that fits the pool could get a node from another.
func (r reconsideration) hasAlternative(p *pool.Pool, acceptable func(*pool.Pool) bool) bool {
	return slices.ContainsFunc(r.waiting, func(pod *scheduling.Pod) bool {
		return r.fits(pod, p) && slices.ContainsFunc(r.pools.Pools(), func(other *pool.Pool) bool {
			return other != p && r.canGrow(other) && r.fits(pod, other) && acceptable(other) && r.fitsInCluster(pod, other)
		})
	})
}

// fitsInCluster adds the filters that look at volumes and at other pods.
func (r reconsideration) fitsInCluster(pod *scheduling.Pod, p *pool.Pool) (fits bool) {
	r.view.Fork(func() {
		node := r.view.AddNode(scheduling.NodeFromTemplate(r.newNodeOf(p).node, "alternative"), nil, r.templates.SampleNodeName(p))
		fits = r.view.FindNode(pod, scheduling.NewNodeSet(node)) != nil
	})
	return fits
}

// daemonsInTheWay is what DaemonSet pods would take of the pool's next node, if some
// pod needs them to take no more than they did of its last.
func (r reconsideration) daemonsInTheWay(p *pool.Pool) corev1.ResourceList {
	next := r.newNodeOf(p)
	if next == nil {
		return nil
	}
	if hoped := r.templates.TemplateWithDaemonSetRoom(p, next.daemons); hoped == nil || !r.onlyHope(p, hoped) {
		return nil
	}
	return next.daemons
}

// onlyHope reports whether a pod that no pool can serve would fit this one, if its
// next node were as hoped.
func (r reconsideration) onlyHope(p *pool.Pool, hoped *corev1.Node) bool {
	shape := scheduling.NewEmptyNode(hoped, r.view.DaemonPods(hoped))
	return slices.ContainsFunc(r.unserved, func(pod *scheduling.Pod) bool { return r.view.CheckEmptyNode(pod, shape) == nil && !r.fits(pod, p) })
}

func (r reconsideration) canBeServed(pod *scheduling.Pod) bool {
	return slices.ContainsFunc(r.arrivals, func(a *arrivals) bool { return r.fits(pod, a.pool) }) ||
		slices.ContainsFunc(r.pools.Pools(), func(p *pool.Pool) bool { return r.canGrow(p) && r.fits(pod, p) })
}

// canGrow leaves out a pool that the autoscaler is avoiding for a failed launch.
func (r reconsideration) canGrow(p *pool.Pool) bool {
	return p.Target < p.Max && p.FailingSince.IsZero() && r.now.Sub(p.FailedAt) >= pool.AutoscalerBackoff
}

func (r reconsideration) hasPhase(p *pool.Pool, phase lifecycle.Phase) bool {
	return slices.ContainsFunc(r.nodes.Of(p.ID), func(m *lifecycle.Member) bool { return m.Phase == phase })
}

func (r reconsideration) hasSlowNode(p *pool.Pool) bool {
	return slices.ContainsFunc(r.nodes.Of(p.ID), func(m *lifecycle.Member) bool { return m.Phase == lifecycle.Starting && m.Slow })
}

func (r reconsideration) fits(pod *scheduling.Pod, p *pool.Pool) bool {
	next := r.newNodeOf(p)
	return next != nil && r.view.CheckEmptyNode(pod, next.shape) == nil
}

// newNodeOf is nil for a pool with no template.
func (r reconsideration) newNodeOf(p *pool.Pool) *newNode {
	if _, done := r.newNodes[p.ID]; !done {
		r.newNodes[p.ID] = nil
		if node, err := r.templates.TemplateWithoutOverrides(p); err == nil {
			daemons := r.view.DaemonPods(node)
			pods := make([]*corev1.Pod, len(daemons))
			for i, daemon := range daemons {
				pods[i] = daemon.Pod
			}
			r.newNodes[p.ID] = &newNode{node, cluster.DaemonRequests(pods), scheduling.NewEmptyNode(node, daemons)}
		}
	}
	return r.newNodes[p.ID]
}

// unschedulableClasses has one of each kind of pod that the autoscaler would help, the newest first.
func (j *judge) unschedulableClasses() []*scheduling.Pod {
	classes := map[uint64]*scheduling.Pod{}
	for pod := range j.view.Pending() {
		if pod.InSchedulingQueue() && unschedulable(pod.Pod) && cluster.IsWorkloadPod(pod.Pod) && !cluster.IsExpendable(pod.Pod) {
			classes[pod.Class()] = pod
		}
	}
	pods := slices.SortedFunc(maps.Values(classes), func(a, b *scheduling.Pod) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Class(), b.Class()))
	})
	return pods[:min(len(pods), maxReconsidered)]
}
