package scheduling

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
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
	view *Snapshot
	lens lens
	// demands are nil if every pod may count.
	demands []label
	// grouping is set for a pod that spreads, to which empty domains matter too.
	grouping *grouping

	holders   []fwk.NodeInfo
	byLook    map[uint64]*standIn
	busyHosts sets.Set[string]
	// seated is how many of the view's placements it has.
	seated int
}

// standIn is a node with other pods than its own.
type standIn struct {
	*framework.NodeInfo
	pods []fwk.PodInfo
}

func (s *standIn) GetPods() []fwk.PodInfo { return s.pods }

func (v *Snapshot) peers(pod *Pod) *peers {
	p := &peers{
		view: v, lens: lensOf(pod.Pod, pod.rules.topologyKeys), demands: v.demands(pod.rules),
		byLook: map[uint64]*standIn{}, busyHosts: sets.New[string](),
	}
	if pod.rules.spreads {
		p.grouping = v.groupingFor(pod)
	}
	if p.demands == nil {
		for _, n := range v.nodes {
			p.add(n, n.info.Pods...)
		}
		p.seated = len(v.seated)
	}
	for bound := range v.boundWith(p.demands) {
		if n, found := v.Node(bound.Spec.NodeName); found && (!n.vacated || !cluster.IsWorkloadPod(bound)) {
			p.add(n, &framework.PodInfo{Pod: bound})
		}
	}
	return p
}

func (p *peers) add(n *Node, pods ...fwk.PodInfo) {
	look := p.lens.look(n)
	holder := p.byLook[look]
	if holder == nil {
		holder = &standIn{NodeInfo: n.info}
		p.byLook[look], p.holders = holder, append(p.holders, holder)
		p.busyHosts.Insert(n.Labels[corev1.LabelHostname])
	}
	holder.pods = append(holder.pods, pods...)
}

// list takes in what was placed since the last call.
func (p *peers) list() []fwk.NodeInfo {
	for _, seat := range p.view.seated[p.seated:] {
		if p.demands == nil || slices.ContainsFunc(p.demands, func(l label) bool { return seat.pod.Labels[l.key] == l.value }) {
			p.add(seat.node, seat.pod.info)
		}
	}
	p.seated = len(p.view.seated)
	if p.grouping == nil {
		return p.holders
	}
	return append(p.grouping.domains(p.view.nodes, p.busyHosts), p.holders...)
}

// demands are labels of which a pod must have one to match any of the rules'
// selectors. They are nil if a selector demands no label that is indexed.
func (v *Snapshot) demands(r rules) []label {
	demands := []label{}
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
			return nil
		}
		for _, value := range demanded[key] {
			demands = append(demands, label{key, value})
		}
	}
	return demands
}

func (v *Snapshot) boundWith(labels []label) map[*corev1.Pod]struct{} {
	pods := map[*corev1.Pod]struct{}{}
	for _, l := range labels {
		maps.Copy(pods, v.labelled[l.key][l.value])
	}
	return pods
}

// indexOneOf picks a label key that has an index, or gives one its first.
func (v *Snapshot) indexOneOf(keys []string) (string, bool) {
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
