package scheduling

import (
	"fmt"
	"hash/maphash"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// lens is what a pod's rules can see of a node, besides its taints and whether
// it has a hostname: some labels, and perhaps its name.
type lens struct {
	keys []string
	name bool
}

func lensOf(pod *corev1.Pod, topologyKeys []string) lens {
	keys := append(cluster.SelectedLabels(pod), topologyKeys...)
	slices.Sort(keys)
	return lens{slices.Compact(keys), selectsByName(pod)}
}

func selectsByName(pod *corev1.Pod) bool {
	a := pod.Spec.Affinity
	if a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	return slices.ContainsFunc(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms,
		func(term corev1.NodeSelectorTerm) bool { return len(term.MatchFields) > 0 })
}

// look is equal for nodes that are alike through the lens.
func (l lens) look(n *Node) uint64 {
	var hash maphash.Hash
	hash.SetSeed(seed)
	for _, key := range l.keys {
		value, has := n.Labels[key]
		maphash.WriteComparable(&hash, struct {
			string
			bool
		}{value, has})
	}
	for _, taint := range n.Spec.Taints {
		maphash.WriteComparable(&hash, [...]string{taint.Key, taint.Value, string(taint.Effect)})
	}
	_, hasHostname := n.Labels[corev1.LabelHostname]
	maphash.WriteComparable(&hash, hasHostname)
	if l.name {
		maphash.WriteComparable(&hash, n.Name)
	}
	return hash.Sum64()
}

// grouping sorts the view's nodes by their look. Many classes share one.
type grouping struct {
	lens
	groups map[uint64][]*Node
	// sorted is how many of the view's nodes it has.
	sorted int
}

// groupingFor disregards the hostnames that a pod spreads over, or every node would stand alone.
func (v *Snapshot) groupingFor(pod *Pod) *grouping {
	l := lensOf(pod.Pod, slices.DeleteFunc(slices.Clone(pod.rules.topologyKeys), func(key string) bool { return key == corev1.LabelHostname }))
	key := fmt.Sprint(l)
	if v.groupings == nil {
		v.groupings = map[string]*grouping{}
	}
	if v.groupings[key] == nil {
		v.groupings[key] = &grouping{lens: l, groups: map[uint64][]*Node{}}
	}
	return v.groupings[key]
}

// domains are nodes, shown without their pods, that stand for all the domains
// of a spread. It is measured from the emptiest, so of hosts that are alike, one
// that has no pod that counts is as good as all.
func (g *grouping) domains(nodes []*Node, busyHosts sets.Set[string]) []fwk.NodeInfo {
	for _, n := range nodes[g.sorted:] {
		look := g.look(n)
		g.groups[look] = append(g.groups[look], n)
	}
	g.sorted = len(nodes)

	var list []fwk.NodeInfo
	for _, group := range g.groups {
		for _, n := range group {
			list = append(list, &standIn{NodeInfo: n.info})
			if !busyHosts.Has(n.Labels[corev1.LabelHostname]) {
				break
			}
		}
	}
	return list
}
