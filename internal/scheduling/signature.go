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

// signatureFields are what a pod's rules can see of a node, besides its taints and whether it
// has a hostname: some labels, and perhaps its name.
type signatureFields struct {
	keys         []string
	includesName bool
}

func signatureFieldsOf(pod *corev1.Pod, topologyKeys []string) signatureFields {
	keys := append(cluster.SelectedLabelKeys(pod), topologyKeys...)
	slices.Sort(keys)
	return signatureFields{slices.Compact(keys), selectsByName(pod)}
}

func selectsByName(pod *corev1.Pod) bool {
	a := pod.Spec.Affinity
	if a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	return slices.ContainsFunc(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms,
		func(term corev1.NodeSelectorTerm) bool { return len(term.MatchFields) > 0 })
}

// signature is equal for nodes that agree in the fields.
func (l signatureFields) signature(n *Node) uint64 {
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
	if l.includesName {
		maphash.WriteComparable(&hash, n.Name)
	}
	return hash.Sum64()
}

// signatureGroups has the snapshot's nodes by signature. Many pod classes share one.
type signatureGroups struct {
	signatureFields
	bySignature map[uint64][]*Node
	// grouped is how many of the snapshot's nodes have been added.
	grouped int
}

// groupsFor returns the nodes, grouped by the labels that the pod's rules read. It leaves out the
// hostname as a topology key, since that would put every node in a group of its own.
func (snap *Snapshot) groupsFor(pod *Pod) *signatureGroups {
	fields := signatureFieldsOf(pod.Pod, slices.DeleteFunc(slices.Clone(pod.rules.topologyKeys), func(key string) bool { return key == corev1.LabelHostname }))
	key := fmt.Sprint(fields)
	if snap.groupsByFields == nil {
		snap.groupsByFields = map[string]*signatureGroups{}
	}
	if snap.groupsByFields[key] == nil {
		snap.groupsByFields[key] = &signatureGroups{signatureFields: fields, bySignature: map[uint64][]*Node{}}
	}
	return snap.groupsByFields[key]
}

// domains returns enough nodes, without their pods, to represent every domain of a spread. Skew is
// measured from the emptiest domain. So for each signature, it stops at the first host that has
// no matching pod.
func (g *signatureGroups) domains(nodes []*Node, occupiedHosts sets.Set[string]) []fwk.NodeInfo {
	for _, n := range nodes[g.grouped:] {
		signature := g.signature(n)
		g.bySignature[signature] = append(g.bySignature[signature], n)
	}
	g.grouped = len(nodes)

	var list []fwk.NodeInfo
	for _, group := range g.bySignature {
		for _, n := range group {
			list = append(list, &nodeWithPods{NodeInfo: n.info})
			if !occupiedHosts.Has(n.Labels[corev1.LabelHostname]) {
				break
			}
		}
	}
	return list
}
