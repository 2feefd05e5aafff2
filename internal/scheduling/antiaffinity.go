package scheduling

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
)

// antiAffinitySelector is the selector of one required anti-affinity term.
type antiAffinitySelector struct {
	labels.Selector
	text string
}

func antiAffinitySelectors(pod *corev1.Pod) []antiAffinitySelector {
	var all []antiAffinitySelector
	for _, term := range fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity) {
		// The scheduler, too, takes a selector that is absent or broken to match nothing.
		if selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector); err == nil && term.LabelSelector != nil {
			all = append(all, antiAffinitySelector{selector, selector.String()})
		}
	}
	return all
}

// antiAffinityIndex indexes nodes by the anti-affinity selectors of their pods. Replicas share a
// selector, so a pod is matched against far fewer than the scheduler would try.
type antiAffinityIndex map[string]*antiAffinityEntry

type antiAffinityEntry struct {
	selector labels.Selector
	nodes    map[*Node]int
}

func (r antiAffinityIndex) count(n *Node, all []antiAffinitySelector, sign int) {
	for _, s := range all {
		entry := r[s.text]
		if entry == nil {
			entry = &antiAffinityEntry{s.Selector, map[*Node]int{}}
			r[s.text] = entry
		}
		if entry.nodes[n] += sign; entry.nodes[n] == 0 {
			delete(entry.nodes, n)
		}
		if len(entry.nodes) == 0 {
			delete(r, s.text)
		}
	}
}

// nodesMatching lists the nodes with a pod whose anti-affinity may select this pod. A node may
// repeat, as the filter only asks whether a domain has any such pod.
func (r antiAffinityIndex) nodesMatching(pod *Pod) []fwk.NodeInfo {
	var list []fwk.NodeInfo
	for _, entry := range r {
		if !entry.selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		for n := range entry.nodes {
			if n.Node != nil {
				list = append(list, n.info)
			}
		}
	}
	return list
}
