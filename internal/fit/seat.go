package fit

import (
	"errors"
	"slices"
	"strings"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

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
	scans map[*Shelf]*scan

	state   fwk.CycleState
	refusal *fwk.Status
	// taken are the domains that got a pod since state was made.
	taken map[label]bool
	// peers is set for a class with topology rules.
	peers *peers
}

type label struct{ key, value string }

// scan is a search's progress on one shelf.
type scan struct {
	next int
	// out marks the nodes that no later placement can make fit.
	out []bool
	// fruitless is the moment at which the whole shelf had no room.
	fruitless moment
}

type moment struct{ trials, nodes int }

// Seat puts the pod on a node of the shelf that the scheduler's filters accept,
// and returns that node, or nil. Runs of like pods are seated fastest.
func (v *View) Seat(pod *Pod, shelf *Shelf) *Node {
	n := v.Room(pod, shelf)
	if n != nil {
		v.edit(n, []*Pod{pod}, nil)
		v.search.placed(pod, n)
	}
	return n
}

// Room finds the node that Seat would, and leaves the pod standing.
func (v *View) Room(pod *Pod, shelf *Shelf) *Node {
	if v.search == nil || v.search.class != pod.class {
		v.search = &search{class: pod.class, rules: rulesOf(pod.Pod), scans: map[*Shelf]*scan{}}
	}
	s := v.search
	progress := s.scans[shelf]
	if progress == nil {
		progress = &scan{next: min(shelf.last+1, shelf.Len())}
		s.scans[shelf] = progress
	}
	now := moment{len(v.undo), shelf.Len()}
	if progress.fruitless == now || v.ctx.Err() != nil {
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

func (v *View) find(pod *Pod, shelf *Shelf, progress *scan) *Node {
	s := v.search
	progress.out = append(progress.out, make([]bool, shelf.Len()-len(progress.out))...)
	tries := 0
	for step := range shelf.nodes {
		i := progress.next + step
		if i >= len(shelf.nodes) {
			i -= len(shelf.nodes)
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
			s.state, s.refusal = v.preFilter(pod)
		}
		if s.refusal != nil {
			return nil
		}
		status := v.filters.RunFilterPlugins(v.ctx, s.state, pod.Pod, n.info)
		if status.IsSuccess() {
			progress.next, shelf.last = i, i
			return n
		}
		progress.out[i] = status.Plugin() != names.PodTopologySpread && status.Plugin() != names.InterPodAffinity || !s.rules.topological()
	}
	return nil
}

func (v *View) preFilter(pod *Pod) (fwk.CycleState, *fwk.Status) {
	if s := v.search; s != nil && s.peers == nil && s.rules.topological() {
		s.peers = v.peers(pod, s.rules)
	}
	state := framework.NewCycleState()
	if _, status, _ := v.filters.RunPreFilterPlugins(v.ctx, state, pod.Pod); !status.IsSuccess() {
		return state, status
	}
	return state, nil
}

func (s *search) placed(pod *Pod, n *Node) {
	if s.rules.topological() {
		s.peers.add(n, pod.info)
	}
	if s.rules.entangled {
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

func (s *search) expire() { s.state, s.refusal, s.taken = nil, nil, nil }

func (s *search) inTakenDomain(n *Node) bool {
	return len(s.taken) > 0 && slices.ContainsFunc(s.rules.topologyKeys, func(key string) bool { return s.taken[label{key, n.Labels[key]}] })
}

// Rejection is the scheduler's reason for not putting the pod on the node, or
// nil. It takes none of Seat's shortcuts.
func (v *View) Rejection(pod *Pod, n *Node) error {
	v.search, v.listAll = nil, true
	defer func() { v.listAll = false }()
	state, refusal := v.preFilter(pod)
	if refusal != nil {
		return reasons(refusal)
	}
	return reasons(v.filters.RunFilterPlugins(v.ctx, state, pod.Pod, n.info))
}

func reasons(status *fwk.Status) error {
	if status.IsSuccess() {
		return nil
	}
	return errors.New(strings.Join(status.Reasons(), ", "))
}
