package consolidation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// simulation is a snapshot in which pending pods and the moves in progress have taken their room.
type simulation struct {
	snapshot *scheduling.Snapshot
	state    ClusterState
	nodes    []simNode
	byName   map[string]simNode
	// These are sets of node names. noNewPods are being removed, or soon will be. receiving get the
	// pods of a move. unremovable are being removed already, or get pods that must not move again.
	noNewPods, receiving, unremovable map[string]bool
	// removalsLeft and addsLeft are how many nodes each pool may still lose and gain, by ID.
	removalsLeft, addsLeft map[string]int
	daemons                map[*Pool][]*scheduling.Pod
	replicas               replicaTracker
	// added counts every new node that was simulated, to give each a unique name. committedAdds counts
	// only those of committed moves.
	added, committedAdds int
}

// simNode is a node with its counterpart in the snapshot.
type simNode struct {
	*Node
	inSnapshot *scheduling.Node
	zone       string
}

func newSimulation(snapshot *scheduling.Snapshot, state ClusterState) *simulation {
	s := &simulation{
		snapshot: snapshot, state: state, byName: map[string]simNode{},
		noNewPods: map[string]bool{}, receiving: map[string]bool{}, unremovable: map[string]bool{},
		removalsLeft: map[string]int{}, addsLeft: map[string]int{}, daemons: map[*Pool][]*scheduling.Pod{},
		replicas: replicaTracker{snapshot, state.ReplicasOutside, ReplicasByZone{}},
	}
	if state.SkipScores {
		snapshot.SkipScores()
	}
	for _, p := range state.Pools {
		s.removalsLeft[p.ID], s.addsLeft[p.ID] = p.MaxRemove, p.MaxAdd
		for _, node := range p.Nodes {
			if inSnapshot, exists := snapshot.Node(node.Name); exists && inSnapshot.Usable() {
				n := simNode{node, inSnapshot, inSnapshot.Labels[corev1.LabelTopologyZone]}
				s.nodes, s.byName[n.Name] = append(s.nodes, n), n
			}
		}
	}
	// Among equally empty nodes the first gets the pod. So sort by name, as package disruption does when it
	// checks a drain.
	slices.SortFunc(s.nodes, func(a, b simNode) int { return cmp.Compare(a.Name, b.Name) })
	for _, m := range state.InProgress {
		for _, n := range m.Remove {
			s.noNewPods[n.Name], s.unremovable[n.Name] = true, true
		}
	}
	for _, name := range state.avoid {
		s.noNewPods[name] = true
	}
	for _, n := range plan.PlaceCompeting(snapshot, scheduling.NewNodeSet(snapshotNodes(s.staying(nil))...)) {
		s.unremovable[n.Name] = true
	}
	for _, m := range state.InProgress {
		s.commit(m)
	}
	maps.Copy(s.unremovable, s.receiving)
	return s
}

func snapshotNodes(nodes []simNode) []*scheduling.Node {
	inSnapshot := make([]*scheduling.Node, len(nodes))
	for i, n := range nodes {
		inSnapshot[i] = n.inSnapshot
	}
	return inSnapshot
}

// staying lists the nodes that neither an earlier move nor this one removes.
func (s *simulation) staying(remove []*Node) []simNode {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n simNode) bool { return s.noNewPods[n.Name] || slices.Contains(remove, n.Node) })
}

func (s *simulation) daemonPods(p *Pool) []*scheduling.Pod {
	if _, known := s.daemons[p]; !known && p.Template != nil {
		s.daemons[p] = s.snapshot.DaemonPods(scheduling.NodeFromTemplate(p.Template, "new"))
	}
	return s.daemons[p]
}

// recreatedPodsOf returns the pods that controllers will create once a node's pods are evicted, in the
// order of eviction. A preference that the present node meets becomes a requirement.
func (s *simulation) recreatedPodsOf(n simNode) []*scheduling.Pod {
	var pods []*scheduling.Pod
	byClass := map[uint64]*scheduling.Pod{}
	for _, pod := range plan.RecreatedPods(slices.Collect(n.inSnapshot.Pods())) {
		if byClass[pod.Class()] == nil {
			byClass[pod.Class()] = s.snapshot.RequireMetPreferences(pod, n.inSnapshot)
		}
		pods = append(pods, byClass[pod.Class()])
	}
	return pods
}

// outcome is where a move's pods end up in a simulation.
type outcome struct {
	// from and to have the old and the new node of each pod. A pod with no place has no new node.
	pods     []*scheduling.Pod
	from, to []simNode
	staying  []simNode
	added    []simNode
}

// simulateMove adds a move's new nodes to the snapshot and drains its old ones in turn. Those stay
// in the snapshot, as they do in the cluster, so that they still count as topology domains.
func (s *simulation) simulateMove(m Move) outcome {
	o := outcome{staying: s.staying(m.Remove)}
	var old []simNode
	var pods [][]*scheduling.Pod
	for _, node := range m.Remove {
		if n, exists := s.byName[node.Name]; exists {
			old, pods = append(old, n), append(pods, s.recreatedPodsOf(n))
		}
	}
	for _, p := range m.Add {
		s.added++
		inSnapshot := s.snapshot.AddNode(scheduling.NodeFromTemplate(p.Template, fmt.Sprint("replacement-", s.added)), s.daemonPods(p), p.CSINodeName)
		o.added = append(o.added, simNode{&Node{Name: inSnapshot.Name, Pool: p}, inSnapshot, inSnapshot.Labels[corev1.LabelTopologyZone]})
	}
	o.staying = append(o.staying, o.added...)
	destinations := snapshotNodes(o.staying)
	for i, n := range old {
		s.snapshot.RemoveWorkload(n.inSnapshot)
		for j, inSnapshot := range plan.PlaceEvicted(s.snapshot, pods[i], destinations) {
			var to simNode
			if inSnapshot != nil {
				to = o.staying[slices.Index(destinations, inSnapshot)]
			}
			o.pods, o.from, o.to = append(o.pods, pods[i][j]), append(o.from, n), append(o.to, to)
		}
	}
	return o
}

// commit simulates a move for good, so that later ones get only what it leaves.
func (s *simulation) commit(m Move) {
	if s.snapshot.ContextDone() {
		return
	}
	o := s.simulateMove(m)
	s.replicas.apply(o, 1)
	s.committedAdds += len(m.Add)
	for i, to := range o.to {
		if to.Node != nil {
			s.receiving[to.Name] = true
			// A simulated pod cannot leave its node again, so it would still count there for spread.
			s.unremovable[to.Name] = s.unremovable[to.Name] || o.pods[i].HasTopologyRules() || to.zone != o.from[i].zone
		}
	}
	for _, node := range m.Remove {
		if n, exists := s.byName[node.Name]; exists {
			s.noNewPods[n.Name], s.unremovable[n.Name] = true, true
			s.removalsLeft[n.Pool.ID]--
		}
	}
	for _, p := range m.Add {
		s.addsLeft[p.ID]--
	}
}

// withinLimits reports whether a move's nodes may still be removed, and its pools have the limits to spare.
//
// A node that gets an earlier move's pods in the simulation may be removed only by a move that adds no
// node. In the cluster both moves' nodes are tainted before any drain, so those pods go straight to where
// the second move would take them. If that were a new node, it would not be ready yet.
func (s *simulation) withinLimits(m Move) bool {
	removed, added := map[*Pool]int{}, map[*Pool]int{}
	for _, n := range m.Remove {
		removed[n.Pool]++
		_, exists := s.byName[n.Name]
		if !exists || s.unremovable[n.Name] || s.receiving[n.Name] && len(m.Add) > 0 || removed[n.Pool] > s.removalsLeft[n.Pool.ID] {
			return false
		}
	}
	if limit := s.state.MaxAdd; limit != nil && len(m.Add) > 0 && s.committedAdds+len(m.Add) > *limit {
		return false
	}
	return !slices.ContainsFunc(m.Add, func(p *Pool) bool { added[p]++; return added[p] > s.addsLeft[p.ID] })
}

// approve simulates a move, and returns it with its Destinations if it works. Otherwise atFault has the
// node whose pod has no place, or all of the move's nodes if it fails for another reason. The snapshot
// is left as it was.
//
// The scheduler breaks ties at random. A move that works only if they fall one way might be undone
// after some of its evictions, so it must work the opposite way too.
func (s *simulation) approve(m Move) (_ Move, atFault []*Node) {
	tied := false
	m, atFault = s.approveWith(m, func(int) int { tied = true; return 0 })
	if tied && len(atFault) == 0 {
		_, atFault = s.approveWith(m, func(nodes int) int { return nodes - 1 })
	}
	return m, atFault
}

func (s *simulation) approveWith(m Move, tieBreaker scheduling.TieBreaker) (_ Move, atFault []*Node) {
	s.snapshot.BreakTiesWith(tieBreaker)
	defer s.snapshot.BreakTiesWith(nil)
	s.snapshot.Fork(func() {
		o := s.simulateMove(m)
		if i := slices.Index(o.to, simNode{}); i >= 0 {
			atFault = []*Node{o.from[i].Node}
			return
		}
		unused := func(n simNode) bool { return !slices.Contains(o.to, n) }
		if slices.ContainsFunc(o.added, unused) || s.replicas.losesZone(o) || s.exceedsTargetUtilization(o) {
			atFault = m.Remove
			return
		}
		destinations := map[string]bool{}
		for _, to := range o.to {
			destinations[to.Pool.ID] = true
		}
		m.Destinations = slices.Sorted(maps.Keys(destinations))
	})
	return m, atFault
}

// exceedsTargetUtilization reports whether pods from other pools would take one past its
// targetUtilization. Its minimum would then rise, and undo the saving. As in package policy,
// the room that DaemonSets take counts as neither used nor available.
func (s *simulation) exceedsTargetUtilization(o outcome) bool {
	gaining := map[*Pool]bool{}
	for i, to := range o.to {
		if to.Pool.TargetUtilization > 0 && to.Pool != o.from[i].Pool {
			gaining[to.Pool] = true
		}
	}
	for p := range gaining {
		nodes := slices.DeleteFunc(slices.Clone(o.staying), func(n simNode) bool { return n.Pool != p })
		for name := range nodes[0].inSnapshot.Status.Allocatable {
			var free, all float64
			for _, n := range nodes {
				free, all = free+float64(n.inSnapshot.Free(name)), all+float64(n.inSnapshot.Allocatable(name))
			}
			for _, pod := range s.daemonPods(p) {
				all -= float64(pod.Request(name)) * float64(len(nodes))
			}
			if (name == corev1.ResourceCPU || name == corev1.ResourceMemory || cluster.IsDevice(name)) && all-free > p.TargetUtilization*all {
				return true
			}
		}
	}
	return false
}
