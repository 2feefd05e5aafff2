// Package consolidation finds moves: sets of nodes whose pods could run on a cheaper set.
// It changes nothing. Package disruption carries the moves out.
//
// A search takes a few dozen nodes at a time (batch.go). It weighs the price of each
// against the trouble of replacing it (payback.go), has the planner search for
// replacements, and lets the real filters simulate the drain of the best ones (pick.go,
// simulate.go). A Finder repeats that, and returns a move once it has been worthwhile for long enough.
package consolidation

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/price"
)

// ClusterState is what a search starts from: the pools among which pods may move.
type ClusterState struct {
	Pools []*Pool
	// InProgress are moves that have begun. They keep the room that they still need.
	InProgress []Move
	// ReplicasOutside is set if the snapshot has only a part of the cluster.
	ReplicasOutside ReplicasByZone
	// MaxAdd limits the new nodes of all pools together, unless it is nil.
	MaxAdd *int
	// SkipScores puts each pod on the emptiest node that fits. It is for estimates, which need not be exact.
	SkipScores bool
	// SteadySince is when a workload last changed its number of pods.
	SteadySince time.Time
	// FollowsSequence is set if the last search returned a sequence, which has been carried out since.
	FollowsSequence bool

	// avoid names nodes that must get no pods, because they will soon be removed themselves.
	avoid []string
}

// Pool is one pool at one moment.
type Pool struct {
	ID, Name string
	// ConsolidateAfter is the pool's setting.
	ConsolidateAfter time.Duration
	// Nodes have finished starting, and take pods.
	Nodes []*Node
	// MaxRemove is how many nodes the pool may lose, and MaxAdd how many it may gain.
	MaxRemove, MaxAdd int
	// CannotShrink and CannotGrow say what keeps the pool from changing at the moment.
	// Meanwhile a move still counts as worthwhile, so that it can start once they end.
	CannotShrink, CannotGrow error
	// OrderedAt has the time at which each of its instances was ordered, where that is known.
	OrderedAt []time.Time
	// TargetUtilization is the pool's setting, or zero.
	TargetUtilization float64

	// The rest describes a new node. Template is nil if nothing is known of one.
	Template    *corev1.Node
	CSINodeName string
	Price       price.Price
	BootTime    time.Duration
}

// SearchesPerPeriod is how often a search should be repeated in each consolidateAfter.
const SearchesPerPeriod = 10

// OrderWithin is how long the autoscaler may take to order a move's new nodes. It spans several of its loops.
const OrderWithin = time.Minute

// DefaultBootTime applies until a node has been seen to start.
const DefaultBootTime = 2 * time.Minute

// Node is a node of a pool.
type Node struct {
	Name, ProviderID string
	Pool             *Pool
	Price            price.Price
}

// MaxDrains is how many nodes may be drained at once: a tenth of the given number, and at least one.
// It has a ceiling because each drain makes several calls to the API server a second.
func MaxDrains(nodes int) int {
	const ceiling = 25
	return min(max(1, nodes/10), ceiling)
}

// MaxMoves lets a few moves wait for their replacements while others drain.
func MaxMoves(nodes int) int { return MaxDrains(nodes) + 3 }

// Move replaces some nodes by cheaper ones, or by none.
type Move struct {
	// Remove is in the order of the drains. Add has an entry for each new node.
	Remove []*Node
	Add    []*Pool
	// Destinations are the IDs of the pools whose nodes are expected to take the pods.
	Destinations []string
	// Pods is how many are evicted.
	Pods int
	// Saving is in US dollars an hour. Estimated is set if any price behind it is an estimate.
	Saving    float64
	Estimated bool
}

func newMove(remove []*Node, add []*Pool, pods int) Move {
	m := Move{Remove: remove, Add: add, Pods: pods}
	for _, n := range remove {
		m.Saving, m.Estimated = m.Saving+n.Price.Hourly, m.Estimated || n.Price.Estimated
	}
	for _, p := range add {
		m.Saving, m.Estimated = m.Saving-p.Price.Hourly, m.Estimated || p.Price.Estimated
	}
	return m
}

// combine makes one move of several whose new nodes are all ready before the first drain.
func combine(moves []Move) (all Move) {
	for _, m := range moves {
		all.Remove, all.Add = append(all.Remove, m.Remove...), append(all.Add, m.Add...)
	}
	return all
}

// NodeNames names the nodes that the move removes.
func (m Move) NodeNames() []string {
	names := make([]string, len(m.Remove))
	for i, n := range m.Remove {
		names[i] = n.Name
	}
	return names
}

// AddsByPool counts the move's new nodes, by pool ID.
func (m Move) AddsByPool() map[string]int {
	counts := map[string]int{}
	for _, p := range m.Add {
		counts[p.ID]++
	}
	return counts
}

// String is a phrase such as "removing node a, which moves 2 pods and saves $0.096 an hour".
func (m Move) String() string {
	action := "removing " + phrase.Named("node", m.NodeNames())
	if len(m.Add) > 0 {
		var added []string
		for i, p := range m.Add {
			if !slices.Contains(m.Add[:i], p) {
				added = append(added, phrase.Count(m.AddsByPool()[p.ID], "node")+" of "+p.Name)
			}
		}
		action = "replacing " + phrase.Named("node", m.NodeNames()) + " by " + phrase.List(added)
	}
	saves := "saves"
	if m.Estimated {
		saves = "saves an estimated"
	}
	return fmt.Sprintf("%s, which moves %s and %s $%.3f an hour", action, phrase.Count(m.Pods, "pod"), saves, m.Saving)
}
