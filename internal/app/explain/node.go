package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/nodeweir/nodeweir/internal/app/nodecost"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
	"github.com/nodeweir/nodeweir/provider/price"
)

// NodeExplanation is what one node costs, and why it is still there.
type NodeExplanation struct {
	Name    string      `json:"name"`
	Summary string      `json:"summary"`
	Pool    string      `json:"pool,omitempty"`
	Type    string      `json:"type,omitempty"`
	Price   price.Price `json:"price"`
	// Use is nil if the node's pods could not be read.
	Use *Use `json:"use,omitempty"`
	// KeptBy has the lasting causes first, and the timers last.
	KeptBy []Cause `json:"keptBy"`
	// Replacement says what could take the node's place, and what nodeweir plans for it.
	Replacement []string `json:"replacement,omitempty"`
	// Unknown says what is left out, and why.
	Unknown []string `json:"unknown,omitempty"`
}

// Use is what a node's pods request of it.
type Use struct {
	// CPU and Memory are shares of what is allocatable, from 0 to 1.
	CPU    float64 `json:"cpu"`
	Memory float64 `json:"memory"`
	// WorkloadPods leaves out DaemonSet pods and static pods.
	WorkloadPods int `json:"workloadPods"`
}

// Node explains a node. Whatever cannot be read is left out, and noted in Unknown.
func Node(ctx context.Context, node *corev1.Node, c Config) (NodeExplanation, error) {
	n := nodecost.Node{Node: node, Pool: poolOf(node, c.Status.Pools), Server: c.Status.Server}
	e := NodeExplanation{Name: node.Name, Type: node.Labels[corev1.LabelInstanceTypeStable], Price: n.Price(), KeptBy: []Cause{}}
	if n.Pool != nil {
		e.Pool = n.Pool.Name
	}
	if c.StatusErr != nil {
		e.Unknown = append(e.Unknown, "its pool: "+c.StatusErr.Error())
	}
	var err error
	if n.Pods, err = podsOn(ctx, c, node.Name); err != nil {
		e.Unknown = append(e.Unknown, "its pods: "+err.Error())
	} else {
		workload := slices.DeleteFunc(slices.Clone(n.Pods), func(pod *corev1.Pod) bool { return !cluster.IsWorkloadPod(pod) })
		e.Use = &Use{n.Share(corev1.ResourceCPU), n.Share(corev1.ResourceMemory), len(workload)}
	}
	drain, err := disruption.ReadDrainCheck(ctx, c.Client, c.Now)
	if err != nil {
		e.Unknown = append(e.Unknown, "disruption budgets: "+err.Error())
	}
	var noRoom []Cause
	if c.ClusterErr != nil {
		e.Unknown = append(e.Unknown, "whether its pods fit other nodes: "+c.ClusterErr.Error())
	} else if noRoom, err = roomCauses(ctx, c.Cluster, node.Name); err != nil {
		return NodeExplanation{}, err
	}

	e.KeptBy = append(e.KeptBy, slices.Concat(poolCauses(n, c), drainCauses(ctx, n, drain), minimumCauses(n, c.Now), utilizationCauses(n), noRoom)...)
	e.KeptBy = append(e.KeptBy, timerCauses(n, c)...)
	e.Replacement = describeReplacement(n, c.Status)
	e.Summary = e.summarize(n)
	return e, ctx.Err()
}

func poolOf(node *corev1.Node, pools []status.Pool) *status.Pool {
	byProviderID := cluster.NodesByProviderID{}
	byProviderID.Replace(nil, node)
	for i := range pools {
		for _, instance := range pools[i].Instances {
			if _, found := byProviderID.Node(instance.ID); found {
				return &pools[i]
			}
		}
	}
	return nil
}

// podsOn asks the API server, because the watched pods lack what the drain rules read.
func podsOn(ctx context.Context, c Config, node string) ([]*corev1.Pod, error) {
	return listPods(ctx, c, metav1.NamespaceAll, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
}

// listPods leaves out the pods that have finished.
func listPods(ctx context.Context, c Config, namespace string, options metav1.ListOptions) (pods []*corev1.Pod, _ error) {
	const timeout = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	list, err := c.Client.CoreV1().Pods(namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		if pod := &list.Items[i]; !podutil.IsPodTerminal(pod) {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

func describeReplacement(n nodecost.Node, s status.Status) (lines []string) {
	if n.Pool == nil {
		return nil
	}
	if slices.ContainsFunc(n.Pods, cluster.IsWorkloadPod) {
		if cheaper := n.CheaperPool(s.Pools); cheaper != nil {
			line := fmt.Sprintf("One node of pool %s would hold its pods, for %s.", cheaper.Name, price.Price(*cheaper.Price))
			if !n.Pool.Consolidates || !cheaper.Consolidates {
				line += " Set consolidateAfter on both pools to have nodeweir move them."
			}
			lines = append(lines, line)
		}
	}
	if moves := s.Consolidation; moves != nil && n.Pool.Consolidates {
		for _, move := range moves.InProgress {
			lines = append(lines, "Consolidation is at work: "+move+".")
		}
		lines = append(lines, "Consolidation's next move in the cluster: "+moves.Next+".")
	}
	due := n.Annotations[disruption.ExpiryAnnotation]
	if policy := n.Pool.Policy; policy != nil && policy.NextExpiry.Node != "" {
		if policy.NextExpiry.Node == n.Name {
			due = policy.NextExpiry.At.UTC().Format(time.RFC3339)
		}
		if due != "" {
			lines = append(lines, "Under maxNodeAge it is due to be replaced at "+due+".")
		}
	}
	return lines
}

func (e NodeExplanation) summarize(n nodecost.Node) string {
	switch {
	case cluster.IsDraining(n.Node):
		return "nodeweir is draining it."
	case cluster.IsBeingRemoved(n.Node):
		return "It is being removed."
	case len(e.KeptBy) > 0:
		return "It stays because " + e.KeptBy[0].Message + "."
	case len(e.Unknown) > 0 && e.Use != nil && !slices.ContainsFunc(n.Pods, cluster.IsWorkloadPod):
		return "It is empty, and nothing was found that blocks its removal."
	case len(e.Unknown) > 0:
		return "Nothing was found that blocks its removal, but not everything could be checked."
	}
	return fmt.Sprintf("Nothing keeps it. The autoscaler should remove it once it has been unneeded for %s.", phrase.Age(n.UnneededTime()))
}

func (e NodeExplanation) costLines() []string {
	cost := fmt.Sprintf("It costs %s", e.Price)
	var kind []string
	if e.Type != "" {
		kind = append(kind, e.Type)
	}
	if e.Pool != "" {
		kind = append(kind, "pool "+e.Pool)
	}
	if len(kind) > 0 {
		cost += " (" + strings.Join(kind, ", ") + ")"
	}
	if e.Use == nil {
		return []string{cost + "."}
	}
	return []string{cost + ".", fmt.Sprintf("Pods request %.0f%% of its CPU and %.0f%% of its memory. It has %s besides DaemonSet and static pods.",
		100*e.Use.CPU, 100*e.Use.Memory, phrase.Count(e.Use.WorkloadPods, "pod"))}
}
