package fit

import (
	"hash/maphash"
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

// peers is the cluster as PreFilter is shown it for a pod with topology rules.
// It would otherwise match every node and every pod, for each few placements.
// Two things shrink that without changing its counts: pods that lack a label
// that the selectors demand are left out, and nodes that the pod cannot tell
// apart are shown as one, with the pods of them all.
type peers struct {
	list []fwk.NodeInfo
	// of has the stand-in of each of the view's nodes, by position.
	of []*standIn
}

type standIn struct {
	*framework.NodeInfo
	pods []fwk.PodInfo
}

func (s *standIn) GetPods() []fwk.PodInfo { return s.pods }

func (p *peers) add(n *Node, pods ...fwk.PodInfo) {
	p.of[n.position].pods = append(p.of[n.position].pods, pods...)
}

func (v *View) peers(pod *Pod, r rules) *peers {
	p := &peers{of: make([]*standIn, len(v.nodes))}
	keys, byName := append(cluster.SelectedLabels(pod.Pod), r.topologyKeys...), selectsByName(pod.Pod)
	alike := map[uint64]*standIn{}
	for i, n := range v.nodes {
		look := n.look(keys, byName)
		if alike[look] == nil {
			alike[look] = &standIn{NodeInfo: n.info}
			p.list = append(p.list, alike[look])
		}
		p.of[i] = alike[look]
	}

	demands, narrowed := v.demands(r)
	if !narrowed {
		for _, n := range v.nodes {
			p.add(n, n.info.Pods...)
		}
		return p
	}
	for bound := range v.boundWith(demands) {
		if n, found := v.Node(bound.Spec.NodeName); found && (!n.vacated || !cluster.Ordinary(bound)) {
			p.add(n, &framework.PodInfo{Pod: bound})
		}
	}
	for _, seat := range v.seated {
		if slices.ContainsFunc(demands, func(l label) bool { return seat.pod.Labels[l.key] == l.value }) {
			p.add(seat.node, seat.pod.info)
		}
	}
	return p
}

func selectsByName(pod *corev1.Pod) bool {
	a := pod.Spec.Affinity
	if a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	return slices.ContainsFunc(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms,
		func(term corev1.NodeSelectorTerm) bool { return len(term.MatchFields) > 0 })
}

// look sums up a node's taints, some of its labels and, if asked, its name.
func (n *Node) look(keys []string, name bool) uint64 {
	var hash maphash.Hash
	hash.SetSeed(seed)
	for _, key := range keys {
		value, has := n.Labels[key]
		maphash.WriteComparable(&hash, struct {
			string
			bool
		}{value, has})
	}
	for _, taint := range n.Spec.Taints {
		maphash.WriteComparable(&hash, [...]string{taint.Key, taint.Value, string(taint.Effect)})
	}
	if name {
		maphash.WriteComparable(&hash, n.Name)
	}
	return hash.Sum64()
}

// demands are labels of which a pod must have one to match any of the rules'
// selectors. It reports false if a selector demands no label that is indexed.
func (v *View) demands(r rules) ([]label, bool) {
	var demands []label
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
			demands = append(demands, label{key, value})
		}
	}
	return demands, true
}

func (v *View) boundWith(labels []label) map[*corev1.Pod]struct{} {
	pods := map[*corev1.Pod]struct{}{}
	for _, l := range labels {
		maps.Copy(pods, v.labelled[l.key][l.value])
	}
	return pods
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
