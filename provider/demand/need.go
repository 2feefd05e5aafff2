package demand

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Need is the new nodes that an overlooked pool should get.
type Need struct {
	// Pool is the pool as it was planned with.
	Pool  *pool.Pool
	Nodes []NewNode
	// Cause names the node that misleads the autoscaler, and how, such as "node a, which has gained the taint b".
	Cause string

	// wrongZoneNodes is as in Raise.
	wrongZoneNodes int
}

// NewNode is a node to order, with the pods that it is for. If a limit cuts the node from
// its Need, those pods are not recorded in the Raise, and so can get a node later.
type NewNode struct {
	// Zone is empty if any would do.
	Zone string
	Pods []*corev1.Pod
}

func (n Need) size() int { return n.Pool.Target + len(n.Nodes) }

func (n Need) pods() (pods []*corev1.Pod) {
	for _, node := range n.Nodes {
		pods = append(pods, node.Pods...)
	}
	return pods
}

func (n Need) zones() (zones []string) {
	for _, node := range n.Nodes {
		zones = append(zones, node.Zone)
	}
	return zones
}

func (n Need) workloads() string { return phrase.List(cluster.WorkloadsOf(n.pods())) }

func (n Need) why() string {
	return fmt.Sprintf("for %s: a new node would fit, but the autoscaler predicts it from %s", n.workloads(), n.Cause)
}

func (n Need) String() string {
	return fmt.Sprintf("the minimum is raised to %d %s", n.size(), n.why())
}
