package fit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// maxIndexedKeys bounds the memory of the label indexes. Selectors in one
// cluster use few keys, such as app and app.kubernetes.io/name.
const maxIndexedKeys = 8

// peersOn is a node that shows PreFilter only some of its pods. For spread and
// affinity rules PreFilter matches every pod in the cluster against a selector;
// leaving out those that lack a label that the selector demands changes nothing
// but the time taken.
type peersOn struct {
	*framework.NodeInfo
	pods []fwk.PodInfo
}

func (n *peersOn) GetPods() []fwk.PodInfo { return n.pods }

// add shows a pod that was just seated.
func (n *peersOn) add(pod fwk.PodInfo) { n.pods = append(slices.Clip(n.pods), pod) }

// peers lists all nodes for PreFilter, or is nil if no rule looks at their pods.
func (v *View) peers(r rules) []fwk.NodeInfo {
	if !r.topological() {
		return nil
	}
	nodes := make([]peersOn, len(v.nodes))
	list := make([]fwk.NodeInfo, len(v.nodes))
	candidates, narrowed := v.candidates(r)
	for i, n := range v.nodes {
		nodes[i].NodeInfo, list[i] = n.info, &nodes[i]
		if !narrowed {
			nodes[i].pods = n.info.Pods
		}
	}
	if !narrowed {
		return list
	}
	for pod := range candidates {
		if n, found := v.Node(pod.Spec.NodeName); found && (!n.vacated || !cluster.Ordinary(pod)) {
			nodes[n.position].pods = append(nodes[n.position].pods, &framework.PodInfo{Pod: pod})
		}
	}
	for _, seat := range v.seated {
		nodes[seat.node.position].pods = append(nodes[seat.node.position].pods, seat.pod.info)
	}
	return list
}

// candidates are the bound pods that might match one of the rules' selectors.
// It reports false if a selector demands no label that is indexed.
func (v *View) candidates(r rules) (map[*corev1.Pod]struct{}, bool) {
	candidates := map[*corev1.Pod]struct{}{}
	for _, selector := range r.selectors {
		if selector == nil {
			continue
		}
		demanded := map[string][]string{}
		for key, value := range selector.MatchLabels {
			demanded[key] = []string{value}
		}
		for _, requirement := range selector.MatchExpressions {
			if requirement.Operator == metav1.LabelSelectorOpIn {
				demanded[requirement.Key] = requirement.Values
			}
		}
		key, indexed := v.indexOneOf(slices.Sorted(maps.Keys(demanded)))
		if !indexed {
			return nil, false
		}
		for _, value := range demanded[key] {
			maps.Copy(candidates, v.labelled[key][value])
		}
	}
	return candidates, true
}

// indexOneOf picks a label key that has an index, or gives one its first.
func (v *View) indexOneOf(keys []string) (string, bool) {
	if i := slices.IndexFunc(keys, func(key string) bool { return v.labelled[key] != nil }); i >= 0 {
		return keys[i], true
	}
	if len(keys) == 0 || len(v.labelled) == maxIndexedKeys {
		return "", false
	}
	index := podIndex[string]{}
	for _, pod := range v.bound {
		if value, has := pod.Labels[keys[0]]; has {
			index.mark(value, pod, true)
		}
	}
	v.labelled[keys[0]] = index
	return keys[0], true
}
