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
	// settleFor is how long a need must be gone before the minimum falls. A wait
	// steadies the boundary as a dead band would, but still comes all the way down.
	settleFor = 10 * time.Minute
	// rounding keeps a load of exactly the target from reading as just over it.
	rounding = 1e-9
)

// headroom is the sizes that a pool has lately needed to stay under its target.
type headroom struct {
	target float64
	needs  map[int]need
}

type need struct {
	resource corev1.ResourceName
	at       time.Time
}

func (h *headroom) record(target float64, nodes int, n need) {
	if target != h.target {
		*h = headroom{target: target, needs: map[int]need{}}
	}
	maps.DeleteFunc(h.needs, func(_ int, old need) bool { return n.at.Sub(old.at) >= settleFor })
	// Pods that fit one node need no minimum to keep it. Asking for one would keep
	// the autoscaler from moving a stray pod away and emptying the pool.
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

// load is one resource, summed over the nodes that offer it and run workload.
type load struct {
	requested, room float64
	nodes           int
}

// nodesNeeded is the size at which a pool's workload is within its target, and
// the resource that decides it. Only nodes with workload are measured, so one
// that was added for headroom, or still lacks its devices and DaemonSet pods,
// cannot move the answer.
func nodesNeeded(target float64, used usages) (nodes int, decider corev1.ResourceName) {
	loads := map[corev1.ResourceName]load{}
	for _, u := range used {
		if u.workload == nil {
			continue
		}
		for name, allocatable := range u.node.Status.Allocatable {
			if room := allocatable.AsApproximateFloat64() - u.overhead[name]; room > 0 && measured(name) {
				l := loads[name]
				loads[name] = load{l.requested + min(u.workload[name], room), l.room + room, l.nodes + 1}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(loads)) {
		l := loads[name]
		usable := target * l.room / float64(l.nodes)
		if needed := int(min(math.Ceil(l.requested/usable-rounding), pool.MaxSize)); needed > nodes {
			nodes, decider = needed, name
		}
	}
	return nodes, decider
}

func measured(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || corehelper.IsExtendedResourceName(name)
}
