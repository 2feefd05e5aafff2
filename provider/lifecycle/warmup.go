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

	// slowAfter is how long after a node becomes Ready the autoscaler alone gives up on
	// it. After a minute the node becomes its pool's template, including its taints
	// (cluster-autoscaler, processors/nodeinfosprovider/mixed_nodeinfos_processor.go,
	// isNodeGoodTemplateCandidate), and the next loop turns to other pools.
	slowAfter = time.Minute + 10*time.Second
)

// WarmUp is how long after its order a node of the pool may take to be usable. It is also how long
// after a Node registers its new labels and devices are still learned; see Member.PastWarmUp.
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
