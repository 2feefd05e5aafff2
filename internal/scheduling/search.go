package scheduling

import "slices"

// triesBeforeRefresh is how many nodes are tried with a stale PreFilter state. After that
// many, computing a fresh one is likely to be quicker.
const triesBeforeRefresh = 32

// search is the work done so far for consecutive pods of one class.
//
// PreFilter is the costly part of the filters, so its state is reused while that is sound.
// Placing a pod changes the counts of its own topology domains only, and can only raise the
// minimum that skew is measured from. So a stale state never wrongly accepts a node in another
// domain. It can wrongly reject one, so a search gives up only on a fresh state.
type search struct {
	class uint64
	rules podRules
	scans map[*NodeSet]*scan

	// state is nil until it is next needed.
	state *preFilterResult
	// changedDomains are the domains that got a pod since state was made.
	changedDomains map[label]bool
	// topology is set for a class with topology rules.
	topology *topologyInput
}

type label struct{ key, value string }

// scan is a search's progress through one NodeSet.
type scan struct {
	next int
	// rejected marks the nodes that no later placement can make fit. All nodes before first
	// are rejected or full.
	rejected []bool
	first    int
	// exhaustedAt is the version at which no node of the set fitted.
	exhaustedAt scanVersion
}

// scanVersion changes whenever the snapshot or the NodeSet does.
type scanVersion struct {
	checkpoint
	nodeCount int
}

// Schedule places the pod on a node of the set that the scheduler's filters accept, and
// returns that node, or nil. It is fastest for consecutive pods of one class.
func (snap *Snapshot) Schedule(pod *Pod, nodes *NodeSet) *Node {
	n := snap.FindNode(pod, nodes)
	if n != nil {
		snap.place(n, pod)
		snap.search.placed(n)
	}
	return n
}

// FindNode returns the node that Schedule would, without placing the pod.
func (snap *Snapshot) FindNode(pod *Pod, nodes *NodeSet) *Node {
	if snap.search == nil || snap.search.class != pod.class {
		snap.search = &search{class: pod.class, rules: pod.rules, scans: map[*NodeSet]*scan{}}
	}
	s := snap.search
	progress := s.scans[nodes]
	if progress == nil {
		progress = &scan{next: nodes.next}
		s.scans[nodes] = progress
	}
	current := scanVersion{snap.checkpoint(), nodes.Len()}
	if progress.exhaustedAt == current || snap.ContextDone() {
		return nil
	}

	n := snap.find(pod, nodes, progress)
	if n == nil && len(s.changedDomains) > 0 {
		s.invalidate()
		n = snap.find(pod, nodes, progress)
	}
	if n == nil {
		progress.exhaustedAt = current
	}
	return n
}

func (snap *Snapshot) find(pod *Pod, nodes *NodeSet, progress *scan) *Node {
	s := snap.search
	progress.rejected = append(progress.rejected, make([]bool, nodes.Len()-len(progress.rejected))...)
	for progress.first < nodes.Len() && (progress.rejected[progress.first] || nodes.nodes[progress.first].LacksRoomFor(pod)) {
		progress.first++
	}
	start, left, tries := max(progress.next, progress.first), nodes.Len()-progress.first, 0
	for step := range left {
		i := start + step
		if i >= nodes.Len() {
			i -= left
		}
		n := nodes.nodes[i]
		if progress.rejected[i] || n.LacksRoomFor(pod) || nodes.removed[n] {
			continue
		}
		if tries++; tries > triesBeforeRefresh && len(s.changedDomains) > 0 {
			return nil
		}
		if s.inChangedDomain(n) {
			continue
		}
		if s.state == nil {
			s.state = new(snap.preFilterOnRelevantNodes(pod, s))
		}
		if !s.state.status.IsSuccess() {
			return nil
		}
		status := s.state.filter(snap.ctx, pod, n.info)
		if status.IsSuccess() {
			progress.next, nodes.next = i, i+1
			return n
		}
		progress.rejected[i] = !s.rules.mayResolve(status)
	}
	return nil
}

// preFilterOnRelevantNodes runs PreFilter on as little of the cluster as gives the same answers.
func (snap *Snapshot) preFilterOnRelevantNodes(pod *Pod, s *search) preFilterResult {
	input := preFilterInput{withAntiAffinity: snap.antiAffinity.nodesMatching(pod)}
	if s.rules.hasTopology() {
		if s.topology == nil {
			s.topology = snap.newTopologyInput(pod)
		}
		input.nodes = s.topology.list()
	}
	if s.rules.hasTopology() || s.rules.affectsAllNodes() || len(input.withAntiAffinity) > 0 {
		return snap.preFilter(snap.filters, pod, input)
	}
	if _, known := snap.independentStates[pod.class]; !known {
		snap.independentStates[pod.class] = snap.preFilter(snap.filters, pod, input)
	}
	return snap.independentStates[pod.class]
}

func (s *search) placed(n *Node) {
	if s.rules.affectsAllNodes() {
		s.invalidate()
		return
	}
	for _, key := range s.rules.topologyKeys {
		if s.changedDomains == nil {
			s.changedDomains = map[label]bool{}
		}
		s.changedDomains[label{key, n.Labels[key]}] = true
	}
}

func (s *search) invalidate() { s.state, s.changedDomains = nil, nil }

func (s *search) inChangedDomain(n *Node) bool {
	return len(s.changedDomains) > 0 && slices.ContainsFunc(s.rules.topologyKeys, func(key string) bool { return s.changedDomains[label{key, n.Labels[key]}] })
}
