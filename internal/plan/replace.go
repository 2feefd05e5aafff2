package plan

import (
	"slices"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// ReplaceProblem asks which of some nodes are better replaced by cheaper ones, or by none.
type ReplaceProblem struct {
	// Candidates may be removed. There are at most MaxCandidates.
	Candidates []Candidate
	// Others are staying, and have room that pods may move to.
	Others []*scheduling.Node
	Pools  []Pool
}

// MaxCandidates is the most that one ReplaceProblem may have.
const MaxCandidates = 32

// Candidate is a node that may be removed.
type Candidate struct {
	Node *scheduling.Node
	// Pods need another node if this one goes. They are in the order of their eviction.
	Pods []*scheduling.Pod
	// Gain is what removing the node is worth, in the unit of Pool.Cost.
	Gain float64
}

// Proposal is a set of nodes to remove and a cheaper set to add.
type Proposal struct {
	// Remove has indexes into ReplaceProblem.Candidates, in the order of their drains.
	Remove []int
	// Add has an index into ReplaceProblem.Pools for each new node.
	Add []int
	// Gain is that of the removed nodes, less the cost of the new ones.
	Gain float64
}

// ReplaceModel is a ReplaceProblem in plain numbers. It stays valid after its snapshot.
type ReplaceModel struct {
	m *model
	// existing has the candidates, and then the other nodes. runs and gains are by candidate.
	existing []modelNode
	runs     [][]podRun
	gains    []float64
	// additions are the choices of a few new nodes, the cheapest first.
	additions []*nodeCombination
}

// NewReplaceModel asks the filters where each candidate's pods may go. It leaves the
// snapshot as it found it.
func NewReplaceModel(snapshot *scheduling.Snapshot, problem ReplaceProblem) *ReplaceModel {
	r, s := &ReplaceModel{m: &model{podsCreatedLast: true}}, &solver{snapshot: snapshot, Problem: Problem{Pools: problem.Pools}}
	var pods []*scheduling.Pod
	var nodes []Nodes
	for _, c := range problem.Candidates {
		pods, nodes, r.gains = append(pods, c.Pods...), append(nodes, Nodes{Nodes: []*scheduling.Node{c.Node}}), append(r.gains, c.Gain)
	}
	for _, n := range problem.Others {
		nodes = append(nodes, Nodes{Nodes: []*scheduling.Node{n}})
	}
	m := r.m
	m.setResources(pods)

	fits := map[uint64][]bool{}
	snapshot.Fork(func() {
		s.addNodeTypes(m, nodes)
		for _, pod := range pods {
			if fits[pod.Class()] == nil {
				fits[pod.Class()] = s.nodeTypesFor(m, pod.WithRules(isHostname), 0)
			}
		}
	})
	r.existing = m.fixedNodes

	shapes := map[string]*podShape{}
	for _, c := range problem.Candidates {
		allowed := s.domainsAfterDrain(m, c, fits)
		var runs []podRun
		for i, pod := range c.Pods {
			runs = appendPod(runs, m.shapeFor(shapes, m.requestOf(pod), allowed[i], hostRulesAfterDrain(pod)), i)
		}
		r.runs = append(r.runs, runs)
	}
	m.setQueue(slices.Concat(r.runs...))
	m.orderPools()
	r.additions = m.additions(make(nodeCounts, len(m.nodeTypes)))
	return r
}

// hostRulesAfterDrain errs on the strict side. A drained node has no replicas, so a spread over
// hosts allows at most maxSkew of them on any other node.
func hostRulesAfterDrain(pod *scheduling.Pod) hostRules {
	if !slices.ContainsFunc(pod.TopologyKeys(), isHostname) && !pod.HasHostPorts() {
		return noHostRules
	}
	return hostRules{workload: int(pod.Class()), perNode: max(1, hostSkew(pod))}
}

// domainsAfterDrain narrows the node types that each of a candidate's pods fits to the zones,
// or other domains, that its rules allow once the candidate is drained. That need not be
// the zone that it is in now, because a ReplicaSet ignores spread when it shrinks.
func (s *solver) domainsAfterDrain(m *model, c Candidate, fits map[uint64][]bool) [][]bool {
	allowed := make([][]bool, len(c.Pods))
	s.snapshot.Fork(func() {
		s.snapshot.RemoveWorkload(c.Node)
		var domains []*domain
		var zonal *scheduling.Pod
		for i, pod := range c.Pods {
			if allowed[i] = fits[pod.Class()]; !slices.ContainsFunc(pod.TopologyKeys(), isWiderThanHost) {
				continue
			}
			if i == 0 || c.Pods[i-1].Class() != pod.Class() {
				zonal = pod.WithRules(isWiderThanHost)
				domains = s.addUnlimitedInEachDomain(m, c.Node, zonal.TopologyKeys(), allowed[i])
			}
			accepting := slices.DeleteFunc(slices.Clone(domains), func(d *domain) bool { return s.snapshot.FindNode(zonal, d.existing) == nil })
			// Only the last replica keeps its choice, since each one's domain decides the next one's.
			if len(accepting) > 0 && i+1 < len(c.Pods) && c.Pods[i+1].Class() == pod.Class() {
				accepting = accepting[:1]
				s.snapshot.Schedule(zonal, accepting[0].existing)
			}
			allowed[i] = make([]bool, len(m.nodeTypes))
			for _, d := range accepting {
				for nt, fit := range d.narrow(m, fits[pod.Class()]) {
					allowed[i][nt] = allowed[i][nt] || fit
				}
			}
		}
	})
	return allowed
}

// addUnlimitedInEachDomain adds an unlimited node to each domain that a pod may use and that already
// has a node, starting with the pod's own.
func (s *solver) addUnlimitedInEachDomain(m *model, own *scheduling.Node, keys []string, fits []bool) (domains []*domain) {
	addDomainOf := func(example *scheduling.Node) {
		values := labelValues(example, keys)
		if !slices.ContainsFunc(domains, func(d *domain) bool { return d.values == values }) &&
			slices.ContainsFunc(m.fixedNodes, func(n modelNode) bool { return labelValues(n.node, keys) == values }) {
			domains = append(domains, &domain{keys: keys, values: values, example: example, existing: scheduling.NewNodeSet(s.addUnlimited(example, ""))})
		}
	}
	addDomainOf(own)
	for i, nt := range m.nodeTypes {
		if fits[i] {
			addDomainOf(nt.example)
		}
	}
	return domains
}
