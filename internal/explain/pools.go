package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/fit"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Pool is what a new node of one pool would do for the pod.
type Pool struct {
	Name string `json:"name"`
	// Fits reports that the pod would fit the template, after its DaemonSet pods.
	Fits bool `json:"fits"`
	// Rejections say why not.
	Rejections []string `json:"rejections,omitempty"`
	// Estimate is set if no real node has confirmed the template.
	Estimate bool `json:"estimate,omitempty"`
	// Obstacle is why the pool cannot grow, whatever the pod.
	Obstacle string `json:"obstacle,omitempty"`
	// Coming counts the instances that are ordered and not yet usable.
	Coming int `json:"coming,omitempty"`
}

// distance ranks pools by how soon they could help.
func (p Pool) distance() int {
	return slices.Index([]bool{p.Fits && p.Coming > 0, p.Fits && p.Obstacle == "", p.Fits, true}, true)
}

func explainPool(view *fit.View, pod *fit.Pod, pool status.Pool, now time.Time) Pool {
	explained := Pool{Name: pool.Name, Obstacle: obstacle(pool)}
	if pool.Template == nil {
		return explained
	}
	sibling := ""
	for _, instance := range pool.Instances {
		node, joined := view.NodeOf(instance.ID)
		switch {
		case instance.LaunchError != "", instance.State != cloud.Ordered && !instance.State.Live():
		case !joined, warming(node, pool, now):
			explained.Coming++
		case node.Usable():
			sibling = node.Name
		}
	}
	explained.Estimate = pool.TemplateSource != "learned"
	explained.Rejections = rejections(view, pod, pool.Template, sibling)
	if explained.Fits = len(explained.Rejections) == 0; !explained.Fits {
		explained.Rejections = append(explained.Rejections, otherZones(view, pod, pool, sibling)...)
	}
	return explained
}

// warming reports whether a node is young and has yet to take its first pod.
func warming(node *fit.Node, pool status.Pool, now time.Time) bool {
	return now.Sub(node.CreationTimestamp.Time) < pool.WarmUp.Duration && !cluster.Closed(node.Node) &&
		!slices.ContainsFunc(slices.Collect(node.Pods()), cluster.Ordinary)
}

func obstacle(pool status.Pool) string {
	failed := slices.IndexFunc(pool.Instances, func(instance status.Instance) bool { return instance.LaunchError != "" })
	switch {
	case pool.Refusal != "":
		return "it is refused: " + pool.Refusal
	case pool.Template == nil:
		return "it has no template: " + strings.Join(pool.Faults, "; ")
	case failed >= 0:
		return "its launches fail: " + pool.Instances[failed].LaunchError
	case pool.Target >= pool.Max:
		return fmt.Sprintf("it is at its maximum of %d", pool.Max)
	case len(pool.Faults) > 0:
		return "it cannot be read: " + pool.Faults[0]
	}
	return ""
}

// rejections is empty if the pod fits a new node. The scheduler's filters decide
// that; they stop at the first objection and name no figure, so these are added.
func rejections(view *fit.View, pod *fit.Pod, template *corev1.Node, sibling string) []string {
	// No real node can have this name.
	const name = "_new"
	node := template.DeepCopy()
	node.Name, node.Labels[corev1.LabelHostname] = name, name
	daemons := view.DaemonPods(node)

	objection := view.Misfit(pod, fit.NewShape(node, daemons))
	if objection != nil {
		if details := slices.Concat(taintsAgainst(pod, node), labelsAgainst(pod, node), sizesAgainst(pod, node, daemons)); len(details) > 0 {
			return details
		}
	} else {
		view.Try(func() { objection = view.Rejection(pod, view.Suppose(node, daemons, sibling)) })
	}
	if objection != nil {
		return []string{objection.Error()}
	}
	return nil
}

// otherZones says if only the zone that a multi-zone pool's template happens to name is at fault.
func otherZones(view *fit.View, pod *fit.Pod, pool status.Pool, sibling string) []string {
	for _, zone := range pool.Zones[min(1, len(pool.Zones)):] {
		moved := pool.Template.DeepCopy()
		for key, value := range moved.Labels {
			if value == pool.Zones[0] {
				moved.Labels[key] = zone
			}
		}
		if len(rejections(view, pod, moved, sibling)) == 0 {
			return []string{fmt.Sprintf("it would fit in %s, but the template stands for %s, and the cloud picks the zone", zone, pool.Zones[0])}
		}
	}
	return nil
}

func taintsAgainst(pod *fit.Pod, node *corev1.Node) []string {
	var details []string
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true) {
			details = append(details, "it does not tolerate taint "+taint.ToString())
		}
	}
	return details
}

func labelsAgainst(pod *fit.Pod, node *corev1.Node) []string {
	keys := sets.List(sets.New(cluster.SelectedLabels(pod.Pod)...))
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

func sizesAgainst(pod *fit.Pod, node *corev1.Node, daemons []*fit.Pod) []string {
	requestsOf := func(pod *fit.Pod) corev1.ResourceList {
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
