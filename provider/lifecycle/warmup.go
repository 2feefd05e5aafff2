package lifecycle

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	defaultWarmUp            = 5 * time.Minute
	defaultAcceleratorWarmUp = 15 * time.Minute

	// slowAfter is how long the autoscaler alone waits for a Ready node to become usable. After a
	// minute it takes the node, with its taints, as the pool's template
	// (cluster-autoscaler, processors/nodeinfosprovider/mixed_nodeinfos_processor.go,
	// isNodeGoodTemplateCandidate), and its next loop turns to other pools.
	slowAfter = time.Minute + 10*time.Second
)

// WarmUp is how long a node of the pool may take from its order until it is usable. The same
// duration, counted from the Node's registration, limits how long new labels and devices are
// learned; see Member.PastWarmUp.
func WarmUp(p *pool.Pool) time.Duration {
	if p.Settings.WarmUp > 0 {
		return p.Settings.WarmUp
	}
	if p.MachineSpec != nil && hasDevice(p.MachineSpec.Allocatable) || hasDevice(p.Settings.Template.Allocatable) {
		return defaultAcceleratorWarmUp
	}
	return defaultWarmUp
}

func hasDevice(resources corev1.ResourceList) bool {
	for name, quantity := range resources {
		if cluster.IsDevice(name) && !quantity.IsZero() {
			return true
		}
	}
	return false
}
