package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
)

// Pool is what a new node of one pool would do for the pod.
type Pool struct {
	Name string `json:"name"`
	// Fits reports that the pod would fit the template, after its DaemonSet pods.
	Fits bool `json:"fits"`
	// Rejections say why it would not fit.
	Rejections []string `json:"rejections,omitempty"`
	// Estimate is set if no real node has confirmed the template.
	Estimate bool `json:"estimate,omitempty"`
	// Obstacle is why the pool cannot grow, whatever the pod.
	Obstacle string `json:"obstacle,omitempty"`
	// Upcoming counts the instances that are ordered and not yet usable.
	Upcoming int `json:"coming,omitempty"`
	// Demand says when and why nodeweir has raised the pool's minimum for pending pods.
	Demand []string `json:"demand,omitempty"`
	// Conditions are the pool's own, whether or not they keep it from growing.
	Conditions status.Conditions `json:"conditions,omitzero"`

	// template is nil if the pool has none.
	template *corev1.Node
}

// rank orders pools by how soon they could help. Lower is sooner.
func (p Pool) rank() int {
	return slices.Index([]bool{p.Fits && p.Upcoming > 0, p.Fits && p.Obstacle == "", p.Fits, true}, true)
}

// A templateCheck tries one pod on the pools' templates.
type templateCheck struct {
	snapshot *scheduling.Snapshot
	pod      *scheduling.Pod
	// rejectionByZone caches why a pod with topology spread or inter-pod affinity is rejected.
	rejectionByZone map[string]error
}

func previewPool(snapshot *scheduling.Snapshot, pool status.Pool) guard.PreviewPool {
	previewed := guard.PreviewPool{Pool: pool, CanGrow: obstacle(pool) == ""}
	if pool.Template == nil {
		return previewed
	}
	for _, instance := range pool.Instances {
		node, registered := snapshot.NodeByProviderID(instance.ID)
		switch state, phase := cloud.State(instance.State), lifecycle.Phase(instance.Phase); {
		case instance.LaunchError != "", state != cloud.Ordered && !state.Live():
		case phase == lifecycle.Starting, !registered && phase != lifecycle.Impaired:
			previewed.Upcoming = append(previewed.Upcoming, instance)
		case registered && node.Usable():
			previewed.CSINodeName = node.Name
		}
	}
	return previewed
}

func (t templateCheck) explainPool(pool guard.PreviewPool) Pool {
	explained := Pool{Name: pool.Name, Obstacle: obstacle(pool.Pool), Upcoming: len(pool.Upcoming), Demand: pool.Demand, Conditions: pool.Conditions, template: pool.Template}
	if pool.Template == nil {
		return explained
	}
	explained.Estimate = !pool.Learned()
	explained.Rejections = t.rejections(pool.Template, pool.CSINodeName)
	if explained.Fits = len(explained.Rejections) == 0; !explained.Fits {
		explained.Rejections = append(explained.Rejections, t.describeFitInOtherZone(pool.Pool, pool.CSINodeName)...)
	}
	return explained
}

func obstacle(pool status.Pool) string {
	switch {
	case pool.Refused():
		return "it is refused: " + pool.Refusal.String()
	case pool.Template == nil:
		return "it has no template: " + strings.Join(pool.Faults.Strings(), "; ")
	case pool.Backoff != nil:
		return pool.Backoff.String()
	case pool.LaunchError() != "":
		return "its launches fail: " + pool.LaunchError()
	case pool.Target >= pool.Max:
		return fmt.Sprintf("it is at its maximum of %d", pool.Max)
	case len(pool.Faults) > 0:
		return "it cannot be read: " + pool.Faults[0].String()
	}
	return ""
}

// rejections returns nothing if the pod fits a new node. The scheduler's filters
// decide that. They stop at the first failure and give no amounts, so the
// details are computed here.
func (t templateCheck) rejections(template *corev1.Node, csiNodeName string) []string {
	node := scheduling.NodeFromTemplate(template, "new")
	daemons := t.snapshot.DaemonPods(node)

	rejection := t.snapshot.CheckEmptyNode(t.pod, scheduling.NewEmptyNode(node, daemons))
	if rejection == nil {
		t.snapshot.Fork(func() { rejection = t.rejectionInCluster(t.snapshot.AddNode(node, daemons, csiNodeName)) })
	} else if details := slices.Concat(taintRejections(t.pod, node), labelRejections(t.pod, node), resourceRejections(t.pod, node, daemons)); len(details) > 0 {
		return details
	}
	if rejection != nil {
		return []string{rejection.Error()}
	}
	return nil
}

// rejectionInCluster adds the filters that look at volumes and at other pods.
// Finding why a pod with topology rules is rejected takes a pass over every pod,
// so it is done once for each zone and not for each pool.
func (t templateCheck) rejectionInCluster(node *scheduling.Node) error {
	if !t.pod.HasTopologyRules() {
		return t.snapshot.CheckPredicates(t.pod, node)
	}
	if placeAlone(t.snapshot, t.pod, scheduling.NewNodeSet(node)) != nil {
		return nil
	}
	zone := node.Labels[corev1.LabelTopologyZone]
	if t.rejectionByZone[zone] == nil {
		t.rejectionByZone[zone] = t.snapshot.CheckPredicates(t.pod, node)
	}
	return t.rejectionByZone[zone]
}

// describeFitInOtherZone reports when the pod would fit a multi-zone pool, but not in the one
// zone that its template names.
func (t templateCheck) describeFitInOtherZone(pool status.Pool, csiNodeName string) []string {
	for _, zone := range pool.Zones[min(1, len(pool.Zones)):] {
		moved := pool.Template.DeepCopy()
		for key, value := range moved.Labels {
			if value == pool.Zones[0] {
				moved.Labels[key] = zone
			}
		}
		if len(t.rejections(moved, csiNodeName)) == 0 {
			return []string{fmt.Sprintf("it would fit in %s, but the template stands for %s; nodeweir raises the minimum for such a pod, if a new node can be had there", zone, pool.Zones[0])}
		}
	}
	return nil
}

func taintRejections(pod *scheduling.Pod, node *corev1.Node) []string {
	var details []string
	for _, taint := range node.Spec.Taints {
		if cluster.BlocksScheduling(taint) && !corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true) {
			details = append(details, "it does not tolerate taint "+taint.ToString())
		}
	}
	return details
}

func labelRejections(pod *scheduling.Pod, node *corev1.Node) []string {
	keys := sets.List(sets.New(cluster.SelectedLabelKeys(pod.Pod)...))
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod.Pod).Match(node); matches || len(keys) == 0 {
		return nil
	}
	labels := make([]string, len(keys))
	for i, key := range keys {
		switch value, has := node.Labels[key]; {
		case key == corev1.LabelHostname:
			labels[i] = "a new " + key
		case has:
			labels[i] = key + "=" + cmp.Or(value, `""`)
		default:
			labels[i] = "no label " + key
		}
	}
	return []string{"its node selector or affinity rules out a node with " + phrase.All(labels)}
}

// describeNodeSelector gives a pod's node selector and required node affinity as they were typed.
func describeNodeSelector(pod *corev1.Pod) string {
	var parts []string
	for _, key := range sets.List(sets.KeySet(pod.Spec.NodeSelector)) {
		parts = append(parts, key+"="+pod.Spec.NodeSelector[key])
	}
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		parts = append(parts, describeTerms(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution))
	}
	return strings.Join(parts, " and ")
}

func resourceRejections(pod *scheduling.Pod, node *corev1.Node, daemons []*scheduling.Pod) []string {
	requestsOf := func(pod *scheduling.Pod) corev1.ResourceList {
		return resourcehelper.PodRequests(pod.Pod, resourcehelper.PodResourcesOptions{})
	}
	requests := requestsOf(pod)
	var details []string
	for _, name := range sets.List(sets.KeySet(requests)) {
		var taken resource.Quantity
		for _, daemon := range daemons {
			taken.Add(requestsOf(daemon)[name])
		}
		asked, left := requests[name], node.Status.Allocatable[name].DeepCopy()
		if left.Sub(taken); asked.IsZero() || asked.Cmp(left) <= 0 {
			continue
		}
		detail := fmt.Sprintf("it requests %s of %s, and a new node has %s", phrase.Amount(name, asked), name, phrase.Amount(name, left))
		if !taken.IsZero() {
			detail += " after DaemonSets take " + phrase.Amount(name, taken)
		}
		details = append(details, detail)
	}
	return details
}
