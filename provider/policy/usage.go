package policy

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// usages holds the usage of each of a pool's nodes, by name.
type usages map[string]usage

// usage is what one node's pods request.
type usage struct {
	node               *corev1.Node
	pods               []*corev1.Pod
	workload, overhead amounts
}

// measure returns the usage of a pool's nodes. It recomputes only the nodes whose pods
// have changed, because all of a large cluster's would take over a second.
func measure(p *pool.Pool, c Cluster, last usages) usages {
	used := make(usages, len(last))
	for _, node := range NodesOf(p, c) {
		u := last[node.Name]
		if pods := c.PodsOn(node.Name); !slices.Equal(pods, u.pods) {
			u.pods = pods
			u.workload, u.overhead = requests(pods)
		}
		u.node = node
		used[node.Name] = u
	}
	return used
}

type amounts map[corev1.ResourceName]float64

// requests sums a node's live pods. Workload is nil if it runs none.
func requests(pods []*corev1.Pod) (workload, overhead amounts) {
	for _, pod := range pods {
		switch {
		case pod.DeletionTimestamp != nil, pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		case !cluster.IsWorkloadPod(pod):
			overhead = overhead.plus(pod)
		// Expendable pods fill whatever capacity is free, so counting them would grow the pool forever.
		case !cluster.IsExpendable(pod):
			workload = workload.plus(pod)
		}
	}
	return workload, overhead
}

func (a amounts) plus(pod *corev1.Pod) amounts {
	if a == nil {
		a = amounts{}
	}
	for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}) {
		a[name] += quantity.AsApproximateFloat64()
	}
	return a
}
