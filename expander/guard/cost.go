package guard

import (
	corev1 "k8s.io/api/core/v1"
)

const (
	// These make a pool a last resort, and keep the order of prices among such pools.
	failingFactor    = 1e2
	notOfferedFactor = 1e4
	// minPrice stands for a price of zero, so that fewer free nodes still beat more.
	minPrice = 1e-4

	// A cluster can shrink only by whole nodes. idleCostFactor is the fraction of a node that is idle
	// on average if that node is the whole cluster. For a smaller node, it is multiplied by the square of
	// the node's fraction of the cluster, since its pods are also likelier to fit elsewhere when load falls.
	idleCostFactor = 0.5
)

// costModel turns a node's hourly price into what it costs over its life, which
// includes the room that it will leave idle when load falls.
type costModel struct {
	// podCPU and podMemory are the mean requests of the pending pods.
	podCPU, podMemory float64
	// totalCPU is the CPU of the candidates' pools once those pods have nodes.
	totalCPU float64
}

func newCostModel(candidates []*candidatePool, pods []*pendingPod) costModel {
	var m costModel
	for _, p := range pods {
		cpu, memory := p.Requests()
		m.podCPU += float64(cpu) / float64(len(pods))
		m.podMemory += float64(memory) / float64(len(pods))
		m.totalCPU += float64(cpu)
	}
	for _, c := range candidates {
		cpu, _ := sizeOf(c.nextNode)
		m.totalCPU += float64(c.target()) * cpu
	}
	return m
}

func (m costModel) adjustedHourlyCost(c *candidatePool) float64 {
	cpu, memory := sizeOf(c.nextNode)
	podFractionOfNode := min(1, max(m.podCPU/cpu, m.podMemory/memory))
	nodeFractionOfPools := cpu / max(cpu, m.totalCPU)
	// A node that one pod fills is removed when that pod ends, and so is never left idle.
	return max(c.price.Hourly, minPrice) * (1 + (1-podFractionOfNode)*idleCostFactor*nodeFractionOfPools*nodeFractionOfPools)
}

// sizeOf is in the units of a pod's requests, and never zero.
func sizeOf(node *corev1.Node) (milliCPU, memory float64) {
	allocatable := node.Status.Allocatable
	return float64(max(1, allocatable.Cpu().MilliValue())), float64(max(1, allocatable.Memory().Value()))
}
