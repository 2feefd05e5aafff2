// Package nodecost says what one node costs, how much of it is used, and whether a cheaper
// one would do. It is what explain and doctor have in common.
package nodecost

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/price"
)

// These are the autoscaler's defaults.
const (
	defaultThreshold    = 0.5
	defaultUnneededTime = 10 * time.Minute
	defaultUnreadyTime  = 20 * time.Minute
)

// Node is a node with the pods that are running on it.
type Node struct {
	*corev1.Node
	Pods []*corev1.Pod
	// Pool is nil if the node is in none.
	Pool *status.Pool
	// Server is the running nodeweir, or nil.
	Server *status.Server
}

// Price is that of the pool's next node, if this one is of the same type, and otherwise an estimate.
func (n Node) Price() price.Price {
	if p := n.Pool; p != nil && p.Price != nil && cmp.Or(n.Labels[corev1.LabelInstanceTypeStable], p.Type) == p.Type {
		return price.Price(*p.Price)
	}
	return price.OfNode(n.Node)
}

// Share is the part of one of the node's resources that its pods request.
func (n Node) Share(name corev1.ResourceName) float64 { return n.share(name, nil) }

func (n Node) share(name corev1.ResourceName, ignored corev1.ResourceList) float64 {
	requested, allocatable := cluster.Requests(n.Pods)[name], n.Status.Allocatable[name].DeepCopy()
	requested.Sub(ignored[name])
	if allocatable.Sub(ignored[name]); allocatable.Sign() <= 0 {
		return 0
	}
	return requested.AsApproximateFloat64() / allocatable.AsApproximateFloat64()
}

// Utilization is what the autoscaler compares before it considers removing a node.
type Utilization struct {
	Resource         corev1.ResourceName
	Share, Threshold float64
	// Option names the pool's option that sets Threshold.
	Option string
}

// Low reports whether the autoscaler would consider the node.
func (u Utilization) Low() bool { return u.Share < u.Threshold }

func (u Utilization) String() string { return fmt.Sprintf("%.0f%% of its %s", 100*u.Share, u.Resource) }

// Utilization follows Calculate in the autoscaler's simulator/utilization: a node with
// GPUs is measured by those alone, and any other by the higher of CPU and memory.
func (n Node) Utilization() Utilization {
	var ignored corev1.ResourceList
	if n.option(status.IgnoreDaemonSetsUtilization) == "true" {
		ignored = cluster.DaemonRequests(n.Pods)
	}
	u := Utilization{Resource: corev1.ResourceCPU, Threshold: defaultThreshold, Option: status.ScaleDownUtilizationThreshold}
	if n.share(corev1.ResourceMemory, ignored) > n.share(corev1.ResourceCPU, ignored) {
		u.Resource = corev1.ResourceMemory
	}
	for name := range n.Status.Allocatable {
		if cluster.IsGPU(name) && cluster.HasResource(n.Node, name) {
			u.Resource, u.Option = name, status.ScaleDownGPUUtilizationThreshold
		}
	}
	if threshold, err := config.ParseShare(n.option(u.Option)); err == nil {
		u.Threshold = threshold
	}
	u.Share = n.share(u.Resource, ignored)
	return u
}

// UnneededTime is how long the autoscaler must find the node unneeded before it removes it.
func (n Node) UnneededTime() time.Duration {
	option, byDefault := status.ScaleDownUnneededTime, defaultUnneededTime
	if !cluster.IsReady(n.Node) {
		option, byDefault = status.ScaleDownUnreadyTime, defaultUnreadyTime
	}
	if given, err := config.ParseDuration(n.option(option)); err == nil {
		return given
	}
	return byDefault
}

// option is the pool's value, else that of the autoscaler's flag, else "".
func (n Node) option(name string) (value string) {
	if n.Server != nil {
		value = n.Server.AutoscalerOptions[name]
	}
	if n.Pool != nil {
		value = cmp.Or(n.Pool.Options[name], value)
	}
	return value
}

// AtMinimum reports whether the node's pool may not shrink.
func (n Node) AtMinimum() bool {
	p := n.Pool
	return p != nil && (p.Target <= p.Min || p.Policy != nil && p.Target <= p.Policy.Minimum)
}

// CheaperPool returns the cheapest pool whose new node would fit all of this node's pods, for at most about
// half of this node's price, or nil. That margin is wider than the usual error of an estimated price.
func (n Node) CheaperPool(pools []status.Pool) (cheapest *status.Pool) {
	limit := 0.55 * n.Price().Hourly
	var requests corev1.ResourceList
	for i := range pools {
		p := &pools[i]
		if p.Template == nil || p.Price == nil || p.Price.Hourly >= limit || p.Refused() || p.Backoff != nil || p.Target >= p.Max ||
			n.Pool != nil && (p.ID == n.Pool.ID || p.Spot && !n.Pool.Spot) {
			continue
		}
		if requests == nil {
			requests = cluster.Requests(n.Pods)
		}
		if hasRoomFor(p.Template, requests) && !slices.ContainsFunc(n.Pods, func(pod *corev1.Pod) bool { return !n.mayMove(pod, p) }) {
			cheapest, limit = p, p.Price.Hourly
		}
	}
	return cheapest
}

func hasRoomFor(template *corev1.Node, requests corev1.ResourceList) bool {
	for name, requested := range requests {
		if requested.Cmp(template.Status.Allocatable[name]) > 0 {
			return false
		}
	}
	return true
}

// mayMove reports whether the pod could run on a new node of the pool, and says no when in doubt. If all the
// pods move to one node in the same zone, their volumes, topology spread and pod affinity are unaffected,
// so those rules need no filter.
func (n Node) mayMove(pod *corev1.Pod, to *status.Pool) bool {
	if !cluster.IsWorkloadPod(pod) {
		return true
	}
	needsZone := len(cluster.ClaimNames(pod))+len(pod.Spec.TopologySpreadConstraints) > 0 || pod.Spec.Affinity != nil || pod.Spec.NodeSelector[corev1.LabelTopologyZone] != ""
	if needsZone && !slices.Equal(to.Zones, []string{n.Labels[corev1.LabelTopologyZone]}) ||
		to.Template.Labels[corev1.LabelArchStable] != n.Labels[corev1.LabelArchStable] || len(pod.Spec.ResourceClaims) > 0 {
		return false
	}
	_, untolerated := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), to.Template.Spec.Taints, pod.Spec.Tolerations,
		func(taint *corev1.Taint) bool { return cluster.BlocksScheduling(*taint) }, true)
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(to.Template)
	return matches && !untolerated
}
