package policy

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// measureEvery is the autoscaler's default scan interval.
	measureEvery = 10 * time.Second
	// stabilizationWindow is how long a size must have been unneeded before the minimum
	// falls, as in the HorizontalPodAutoscaler. Unlike a tolerance, it prevents flapping
	// and still lets the minimum fall all the way.
	stabilizationWindow = 10 * time.Minute
	// epsilon keeps a load of exactly the target from reading as just over it.
	epsilon = 1e-9
)

// headroom holds the sizes that a pool has recently needed to stay within its targetUtilization.
type headroom struct {
	target float64
	needs  map[int]need
}

// need says when a size was last needed, and for which resource.
type need struct {
	resource corev1.ResourceName
	at       time.Time
}

func (h *headroom) record(target float64, nodes int, n need) {
	if target != h.target {
		*h = headroom{target: target, needs: map[int]need{}}
	}
	maps.DeleteFunc(h.needs, func(_ int, old need) bool { return n.at.Sub(old.at) >= stabilizationWindow })
	// Pods that fit on one node need no minimum. A minimum of one would keep the
	// autoscaler from moving the last pod away and emptying the pool.
	if nodes > 1 {
		h.needs[nodes] = n
	}
}

func (h *headroom) minimum(target float64) Minimum {
	if target != h.target || len(h.needs) == 0 {
		return Minimum{}
	}
	nodes := slices.Max(slices.Collect(maps.Keys(h.needs)))
	return Minimum{nodes, fmt.Sprintf("targetUtilization %g (%s)", target, h.needs[nodes].resource)}
}

// resourceTotals is one resource, summed over the nodes that offer it and run workload.
type resourceTotals struct {
	requested, available float64
	nodes                int
}

// nodesNeeded returns the size at which a pool's workload is within the target, and the
// resource that decides it. Only nodes with workload are measured, so a node that was
// added for headroom, or still lacks its devices and DaemonSet pods, cannot change the
// result.
func nodesNeeded(target float64, used usages) (nodes int, bottleneck corev1.ResourceName) {
	loads := map[corev1.ResourceName]resourceTotals{}
	for _, u := range used {
		if u.workload == nil {
			continue
		}
		for name, allocatable := range u.node.Status.Allocatable {
			if available := allocatable.AsApproximateFloat64() - u.overhead[name]; available > 0 && isMeasuredResource(name) {
				l := loads[name]
				loads[name] = resourceTotals{l.requested + min(u.workload[name], available), l.available + available, l.nodes + 1}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(loads)) {
		l := loads[name]
		usable := target * l.available / float64(l.nodes)
		if needed := int(min(math.Ceil(l.requested/usable-epsilon), pool.MaxSize)); needed > nodes {
			nodes, bottleneck = needed, name
		}
	}
	return nodes, bottleneck
}

func isMeasuredResource(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || corehelper.IsExtendedResourceName(name)
}
