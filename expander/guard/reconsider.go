package guard

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/fit"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const reconsiderEvery = 3 * time.Second

// reconsiderPools drops the beliefs about pools that keep a pod waiting for nothing.
// It cannot be left to a verdict, since they also keep the autoscaler from asking.
func (j *judge) reconsiderPools() {
	r := reconsideration{judge: j, waiting: sync.OnceValue(j.unschedulableClasses), shapes: map[string]*fit.Shape{}}
	retries := sets.New[string]()
	for _, p := range j.pools.Pools() {
		if r.betterServedElsewhere(p) {
			j.templates.GiveUp(p)
		}
		if r.lastHopeOfSomePod(p) {
			retries.Insert(p.ID)
		}
	}
	j.templates.SetRetries(retries)
}

type reconsideration struct {
	*judge
	waiting func() []*fit.Pod
	shapes  map[string]*fit.Shape
}

// betterServedElsewhere reports whether a pod waits for a slow node of the pool,
// when the autoscaler alone would by now have turned to another that may be quicker.
// An operator who sets warmUp has said how long to wait.
func (r reconsideration) betterServedElsewhere(p *pool.Pool) bool {
	if p.Settings.WarmUp > 0 || !r.hasSlowNode(p) {
		return false
	}
	return slices.ContainsFunc(r.waiting(), func(pod *fit.Pod) bool {
		return r.fits(pod, p) && slices.ContainsFunc(r.pools.Pools(), func(other *pool.Pool) bool {
			return canGrow(other) && !r.templates.Slow(other) && !r.hasSlowNode(other) && r.fits(pod, other)
		})
	})
}

// lastHopeOfSomePod reports whether a pod that no pool can serve would fit this
// one, if something that was learned of it and has lapsed were wrong.
func (r reconsideration) lastHopeOfSomePod(p *pool.Pool) bool {
	if len(r.waiting()) == 0 {
		return false
	}
	retry, due := r.templates.RetryDue(p)
	if !due {
		return false
	}
	learned, hoped := r.shapeOf(retry.Learned), r.shapeOf(retry.Hoped)
	return slices.ContainsFunc(r.waiting(), func(pod *fit.Pod) bool {
		if r.view.Misfit(pod, hoped) != nil || r.view.Misfit(pod, learned) == nil {
			return false
		}
		return !slices.ContainsFunc(r.pools.Pools(), func(other *pool.Pool) bool {
			delivering := slices.ContainsFunc(r.arrivals, func(a *arrivals) bool { return a.pool == other })
			return other != p && (canGrow(other) || delivering) && r.fits(pod, other)
		})
	})
}

func canGrow(p *pool.Pool) bool { return p.Target < p.Max && p.FailingSince.IsZero() }

func (r reconsideration) hasSlowNode(p *pool.Pool) bool {
	return slices.ContainsFunc(r.nodes.Of(p.ID), func(m *lifecycle.Member) bool { return m.Phase == lifecycle.Starting && m.Slow })
}

// fits goes by what is known of a pool, not by what a retry hopes of it.
func (r reconsideration) fits(pod *fit.Pod, p *pool.Pool) bool {
	shape, known := r.shapes[p.ID]
	if !known {
		if retry, due := r.templates.RetryDue(p); due {
			shape = new(r.shapeOf(retry.Learned))
		} else if node, err := r.templates.Node(p); err == nil {
			shape = new(r.shapeOf(node))
		}
		r.shapes[p.ID] = shape
	}
	return shape != nil && r.view.Misfit(pod, *shape) == nil
}

func (j *judge) shapeOf(node *corev1.Node) fit.Shape {
	return fit.NewShape(node, j.view.DaemonPods(node))
}

// unschedulableClasses has one of each kind of pod that the autoscaler would help.
func (j *judge) unschedulableClasses() []*fit.Pod {
	classes := map[uint64]*fit.Pod{}
	for pod := range j.view.Pending() {
		if pod.Queued() && unschedulable(pod.Pod) && cluster.Ordinary(pod.Pod) && !cluster.Expendable(pod.Pod) {
			classes[pod.Class()] = pod
		}
	}
	return slices.Collect(maps.Values(classes))
}
