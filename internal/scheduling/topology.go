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

// topologyInput is a smaller cluster that gives PreFilter the same counts, for a pod with
// topology rules. PreFilter would otherwise match every node and pod every few placements.
// Pods that lack a label which the selectors require are left out, and nodes with the same
// signature are merged into one that has the pods of them all.
type topologyInput struct {
	snapshot *Snapshot
	fields   signatureFields
	// anyOfLabels are nil if every pod may count.
	anyOfLabels []label
	// groups is set for a pod that spreads, to which empty domains matter too.
	groups *signatureGroups

	nodes         []fwk.NodeInfo
	bySignature   map[uint64]*nodeWithPods
	occupiedHosts sets.Set[string]
	// assumedCount is how many of the snapshot's assumed pods have been added.
	assumedCount int
}

// nodeWithPods is a node whose list of pods has been replaced.
type nodeWithPods struct {
	*framework.NodeInfo
	pods []fwk.PodInfo
}

func (s *nodeWithPods) GetPods() []fwk.PodInfo { return s.pods }

func (snap *Snapshot) newTopologyInput(pod *Pod) *topologyInput {
	p := &topologyInput{
		snapshot: snap, fields: signatureFieldsOf(pod.Pod, pod.rules.topologyKeys), anyOfLabels: snap.anyOfLabels(pod.rules),
		bySignature: map[uint64]*nodeWithPods{}, occupiedHosts: sets.New[string](),
	}
	if pod.rules.hasSpread {
		p.groups = snap.groupsFor(pod)
	}
	if p.anyOfLabels == nil {
		for _, n := range snap.nodes {
			p.add(n, n.info.Pods...)
		}
		p.assumedCount = len(snap.assumed)
	}
	for bound := range snap.boundPodsWithAnyOf(p.anyOfLabels) {
		if n, found := snap.Node(bound.Spec.NodeName); found && (!n.workloadRemoved || !cluster.IsWorkloadPod(bound)) {
			p.add(n, &framework.PodInfo{Pod: bound})
		}
	}
	return p
}

func (p *topologyInput) add(n *Node, pods ...fwk.PodInfo) {
	signature := p.fields.signature(n)
	merged := p.bySignature[signature]
	if merged == nil {
		merged = &nodeWithPods{NodeInfo: n.info}
		p.bySignature[signature], p.nodes = merged, append(p.nodes, merged)
		p.occupiedHosts.Insert(n.Labels[corev1.LabelHostname])
	}
	merged.pods = append(merged.pods, pods...)
}

// list first adds the pods that were assumed since the last call.
func (p *topologyInput) list() []fwk.NodeInfo {
	for _, assumed := range p.snapshot.assumed[p.assumedCount:] {
		if p.anyOfLabels == nil || slices.ContainsFunc(p.anyOfLabels, func(l label) bool { return assumed.pod.Labels[l.key] == l.value }) {
			p.add(assumed.node, assumed.pod.info)
		}
	}
	p.assumedCount = len(p.snapshot.assumed)
	if p.groups == nil {
		return p.nodes
	}
	return append(p.groups.domains(p.snapshot.nodes, p.occupiedHosts), p.nodes...)
}

// anyOfLabels returns labels such that a pod with none of them matches none of the rules'
// selectors. It returns nil if some selector requires no label that can be indexed.
func (snap *Snapshot) anyOfLabels(r podRules) []label {
	anyOf := []label{}
	for _, selector := range r.selectors {
		if selector == nil {
			continue
		}
		required := map[string][]string{}
		for key, value := range selector.MatchLabels {
			required[key] = []string{value}
		}
		for _, requirement := range selector.MatchExpressions {
			if requirement.Operator == metav1.LabelSelectorOpIn {
				required[requirement.Key] = requirement.Values
			}
		}
		key, indexed := snap.ensureLabelIndex(slices.Sorted(maps.Keys(required)))
		if !indexed {
			return nil
		}
		for _, value := range required[key] {
			anyOf = append(anyOf, label{key, value})
		}
	}
	return anyOf
}

func (snap *Snapshot) boundPodsWithAnyOf(labels []label) map[*corev1.Pod]struct{} {
	pods := map[*corev1.Pod]struct{}{}
	for _, l := range labels {
		maps.Copy(pods, snap.byLabel[l.key][l.value])
	}
	return pods
}

// ensureLabelIndex returns one of the label keys that has an index. If none has, it builds an
// index for the first. It reports false if there are no keys, or maxIndexedKeys is reached.
func (snap *Snapshot) ensureLabelIndex(keys []string) (string, bool) {
	if i := slices.IndexFunc(keys, func(key string) bool { return snap.byLabel[key] != nil }); i >= 0 {
		return keys[i], true
	}
	if len(keys) == 0 || len(snap.byLabel) == maxIndexedKeys {
		return "", false
	}
	index := podIndex[string]{}
	for _, pod := range snap.bound {
		if value, has := pod.Labels[keys[0]]; has {
			index.set(value, pod, true)
		}
	}
	snap.byLabel[keys[0]] = index
	return keys[0], true
}
