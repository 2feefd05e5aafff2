package scheduling

import "slices"

// triesBeforeRefresh is how many nodes are tried with an aged PreFilter state
// before a fresh one is likely to be the cheaper way to find a place.
const triesBeforeRefresh = 32

// search is the work done so far for a run of like pods.
//
// PreFilter is the costly part of the filters, so its state is used again while
// that is sound. Placing a pod raises the counts of its own topology domains
// only, and can only raise the least count that a spread is measured from. So
// an aged state is never too lenient about a node in other domains. It can be
// too strict, so "nowhere" is only ever said on a fresh one.
type search struct {
	class uint64
	rules rules
	scans map[*NodeSet]*scan

	// state is nil until it is next needed.
	state *prepared
	// taken are the domains that got a pod since state was made.
	taken map[label]bool
	// peers is set for a class with topology rules.
	peers *peers
}

type label struct{ key, value string }

// scan is a search's progress on one shelf.
type scan struct {
	next int
	// out marks the nodes that no later placement can make fit. All before first are.
	out   []bool
	first int
	// fruitless is the moment at which the whole shelf had no room.
	fruitless moment
}

type moment struct {
	mark
	shelved int
}

// Schedule puts the pod on a node of the shelf that the scheduler's filters accept,
// and returns that node, or nil. Runs of like pods are seated fastest.
func (v *Snapshot) Schedule(pod *Pod, shelf *NodeSet) *Node {
	n := v.FindNode(pod, shelf)
	if n != nil {
		v.place(n, pod)
		v.search.placed(n)
	}
	return n
}

// FindNode finds the node that Seat would, and leaves the pod standing.
func (v *Snapshot) FindNode(pod *Pod, shelf *NodeSet) *Node {
	if v.search == nil || v.search.class != pod.class {
		v.search = &search{class: pod.class, rules: pod.rules, scans: map[*NodeSet]*scan{}}
	}
	s := v.search
	progress := s.scans[shelf]
	if progress == nil {
		progress = &scan{next: min(shelf.last+1, shelf.Len())}
		s.scans[shelf] = progress
	}
	now := moment{v.mark(), shelf.Len()}
	if progress.fruitless == now || v.Expired() {
		return nil
	}

	n := v.find(pod, shelf, progress)
	if n == nil && len(s.taken) > 0 {
		s.expire()
		n = v.find(pod, shelf, progress)
	}
	if n == nil {
		progress.fruitless = now
	}
	return n
}

func (v *Snapshot) find(pod *Pod, shelf *NodeSet, progress *scan) *Node {
	s := v.search
	progress.out = append(progress.out, make([]bool, shelf.Len()-len(progress.out))...)
	for progress.first < shelf.Len() && (progress.out[progress.first] || shelf.nodes[progress.first].tooFull(pod)) {
		progress.first++
	}
	start, left, tries := max(progress.next, progress.first), shelf.Len()-progress.first, 0
	for step := range left {
		i := start + step
		if i >= shelf.Len() {
			i -= left
		}
		n := shelf.nodes[i]
		if progress.out[i] || n.tooFull(pod) {
			continue
		}
		if tries++; tries > triesBeforeRefresh && len(s.taken) > 0 {
			return nil
		}
		if s.inTakenDomain(n) {
			continue
		}
		if s.state == nil {
			s.state = new(v.prepare(pod, s))
		}
		if !s.state.status.IsSuccess() {
			return nil
		}
		status := s.state.filter(v.ctx, pod, n.info)
		if status.IsSuccess() {
			progress.next, shelf.last = i, i
			return n
		}
		progress.out[i] = !s.rules.mayLift(status)
	}
	return nil
}

// prepare runs PreFilter on as little of the cluster as gives the same answers.
func (v *Snapshot) prepare(pod *Pod, s *search) prepared {
	shown := excerpt{repelling: v.repellers.against(pod)}
	if s.rules.topological() {
		if s.peers == nil {
			s.peers = v.peers(pod)
		}
		shown.nodes = s.peers.list()
	}
	if s.rules.topological() || s.rules.entangled() || len(shown.repelling) > 0 {
		return v.preFilter(v.filters, pod, shown)
	}
	if _, known := v.loners[pod.class]; !known {
		v.loners[pod.class] = v.preFilter(v.filters, pod, shown)
	}
	return v.loners[pod.class]
}

func (s *search) placed(n *Node) {
	if s.rules.entangled() {
		s.expire()
		return
	}
	for _, key := range s.rules.topologyKeys {
		if s.taken == nil {
			s.taken = map[label]bool{}
		}
		s.taken[label{key, n.Labels[key]}] = true
	}
}

func (s *search) expire() { s.state, s.taken = nil, nil }

func (s *search) inTakenDomain(n *Node) bool {
	return len(s.taken) > 0 && slices.ContainsFunc(s.rules.topologyKeys, func(key string) bool { return s.taken[label{key, n.Labels[key]}] })
}
