package scheduling

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
)

// shunned selects the pods that one term of a required anti-affinity keeps away.
type shunned struct {
	labels.Selector
	text string
}

func shunnedBy(pod *corev1.Pod) []shunned {
	var all []shunned
	for _, term := range fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity) {
		// The scheduler, too, takes a selector that is absent or broken to match nothing.
		if selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector); err == nil && term.LabelSelector != nil {
			all = append(all, shunned{selector, selector.String()})
		}
	}
	return all
}

// repellers indexes nodes by whom their pods shun. Replicas share a selector, so
// there are far fewer to match against a pod than the scheduler would try.
type repellers map[string]*repelling

type repelling struct {
	selector labels.Selector
	nodes    map[*Node]int
}

func (r repellers) count(n *Node, all []shunned, sign int) {
	for _, s := range all {
		entry := r[s.text]
		if entry == nil {
			entry = &repelling{s.Selector, map[*Node]int{}}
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

// against lists the nodes with a pod that may shun this one. A node may repeat,
// as the filter only asks whether a domain has any such pod.
func (r repellers) against(pod *Pod) []fwk.NodeInfo {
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
