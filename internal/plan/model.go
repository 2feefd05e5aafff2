package plan

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// model is a problem in plain numbers. Resources are vectors, indexed as in resources.
type model struct {
	pods      []Pod
	resources []corev1.ResourceName
	// kinds has one entry for each pool that can grow, and then those of the upcoming nodes.
	kinds []*kind
	// pools are the indexes of the pools' kinds, in the planned order of arrival.
	pools    []int
	upcoming []modelNode
	groups   []*group
	// queue is the pods in the scheduler's order.
	queue []run
	// smallest is the least that any pod requests of each resource.
	smallest vector

	// steps counts the work of simulations, which bounds the search.
	steps   int
	scratch scratch
}

type vector []int64

// kind is nodes that the filters treat alike: a pool's new nodes, or upcoming nodes in one zone.
type kind struct {
	// example is one of the nodes. For a pool it is no longer in the snapshot.
	example *scheduling.Node
	accepts Filter
	free    vector

	// The rest is set only for a pool. pool is its index in Problem.Pools.
	pool int
	id   string
	cost float64
	max  int
}

// modelNode is one node of a simulation. node is nil for a new one.
type modelNode struct {
	kind int
	free vector
	node *scheduling.Node
}

// group is pods that are equal in the model.
type group struct {
	index   int
	request vector
	// fits has an entry for each kind.
	fits []bool
	hostRules
	// value is the least that a pod's share of a node can cost, and alone the least that
	// a node for one pod can cost. Both are zero if no pool can take the pods.
	value, alone float64
}

// run is consecutive pods of one group, as indexes into Problem.Pods.
type run struct {
	*group
	pods []int
}

// buildModel describes the unplaced pods. It also returns, by pod, the ready or earlier
// nodes that some of them should go to. Those pods are not in the model.
func (s *solver) buildModel(upcoming []Nodes) (*model, []*scheduling.Node) {
	m := &model{pods: s.Pods}
	batches := slices.DeleteFunc(slices.Clone(s.batches), func(b *batch) bool { return len(b.unplaced) == 0 })
	for _, b := range batches {
		m.resources = append(m.resources, b.pod.ResourceNames()...)
	}
	slices.Sort(m.resources)
	m.resources = slices.Compact(m.resources)

	fits := map[*batch][]bool{}
	s.snapshot.Fork(func() {
		s.addKinds(m, upcoming)
		sets := make([]*scheduling.NodeSet, len(m.kinds))
		for i, k := range m.kinds {
			sets[i] = scheduling.NewNodeSet(k.example)
		}
		for _, b := range batches {
			pod := b.pod.WithRules(func(string) bool { return false })
			fits[b] = make([]bool, len(m.kinds))
			for i, k := range m.kinds {
				fits[b][i] = k.accepts.accepts(b.first) && s.snapshot.FindNode(pod, sets[i]) != nil
			}
		}
	})

	domains, assigned := s.chooseDomains(m, batches, fits)
	limits := s.findHostRules(m, batches, fits)
	groupOf, byKey := make([]*group, len(s.Pods)), map[string]*group{}
	for _, b := range batches {
		for i, pod := range b.unplaced {
			switch {
			case assigned[pod] != nil:
			case i > 0 && groupOf[b.unplaced[i-1]] != nil && domains[pod] == domains[b.unplaced[i-1]]:
				groupOf[pod] = groupOf[b.unplaced[i-1]]
			default:
				groupOf[pod] = m.groupFor(byKey, m.requestOf(b.pod), domains[pod].narrow(m, fits[b]), limits[b])
			}
		}
	}
	m.fillQueue(groupOf)
	m.orderPools()
	return m, assigned
}

func (s *solver) addKinds(m *model, upcoming []Nodes) {
	for i, pool := range s.Pools {
		if pool.Max > 0 {
			node := s.addNode(pool)
			m.pools = append(m.pools, len(m.kinds))
			m.kinds = append(m.kinds, &kind{example: node, accepts: pool.Accepts, free: m.freeOn(node), pool: i, id: pool.ID, cost: pool.Cost, max: pool.Max})
		}
	}
	for _, nodes := range upcoming {
		byZone := map[string]int{}
		for _, node := range nodes.Nodes {
			zone := node.Labels[corev1.LabelTopologyZone]
			if _, known := byZone[zone]; !known {
				byZone[zone] = len(m.kinds)
				m.kinds = append(m.kinds, &kind{example: node, accepts: nodes.Accepts, free: m.freeOn(node)})
			}
			m.upcoming = append(m.upcoming, modelNode{byZone[zone], m.freeOn(node), node})
		}
	}
}

func (m *model) freeOn(node *scheduling.Node) vector {
	free := make(vector, len(m.resources))
	for i, name := range m.resources {
		free[i] = max(0, node.Free(name))
	}
	return free
}

func (m *model) requestOf(pod *scheduling.Pod) vector {
	request := make(vector, len(m.resources))
	for i, name := range m.resources {
		request[i] = pod.Request(name)
	}
	return request
}

func (m *model) groupFor(byKey map[string]*group, request vector, fits []bool, rules hostRules) *group {
	key := binary.AppendVarint(nil, int64(rules.workload))
	for _, amount := range request {
		key = binary.AppendVarint(key, amount)
	}
	for _, fit := range fits {
		key = appendBool(key, fit)
	}
	if g := byKey[string(key)]; g != nil {
		return g
	}
	g := &group{index: len(m.groups), request: request, fits: fits, hostRules: rules}
	for _, i := range m.pools {
		if k := m.kinds[i]; fits[i] {
			value := k.cost * g.shareOf(k.free)
			g.value, g.alone = min(cmp.Or(g.value, value), value), min(cmp.Or(g.alone, k.cost), k.cost)
		}
	}
	byKey[string(key)], m.groups = g, append(m.groups, g)
	return g
}

// shareOf is the largest part of any of a node's resources that one pod takes.
func (g *group) shareOf(free vector) float64 {
	share := 1 / float64(g.perNode)
	for i, amount := range g.request {
		if amount > 0 {
			share = max(share, float64(amount)/float64(free[i]))
		}
	}
	return share
}

// fillQueue leaves out the pods that no node can take.
func (m *model) fillQueue(groupOf []*group) {
	m.smallest = slices.Repeat(vector{math.MaxInt64}, len(m.resources))
	for pod, g := range groupOf {
		if g == nil || !slices.Contains(g.fits, true) {
			continue
		}
		if last := len(m.queue) - 1; last >= 0 && m.queue[last].group == g {
			m.queue[last].pods = append(m.queue[last].pods, pod)
			continue
		}
		m.queue = append(m.queue, run{g, []int{pod}})
		for i, amount := range g.request {
			m.smallest[i] = min(m.smallest[i], amount)
		}
	}
}

// orderPools drops the pools that take no pod, and puts first those that the fewest
// pods can use. If such a node came last, its pods would already have taken room that
// other pods need. Next come the dearer nodes, which leaves small ones for the remainder.
func (m *model) orderPools() {
	users := make([]int, len(m.kinds))
	for _, r := range m.queue {
		for _, i := range m.pools {
			if r.fits[i] {
				users[i] += len(r.pods)
			}
		}
	}
	m.pools = slices.DeleteFunc(m.pools, func(i int) bool { return users[i] == 0 })
	slices.SortStableFunc(m.pools, func(a, b int) int {
		return cmp.Or(cmp.Compare(users[a], users[b]), cmp.Compare(m.kinds[b].cost, m.kinds[a].cost))
	})
}

// times is how often the request fits in free, up to limit.
func (request vector) times(free vector, limit int) int {
	for i, amount := range request {
		if amount > free[i] {
			return 0
		}
		if limit > 1 && amount > 0 {
			limit = int(min(int64(limit), free[i]/amount))
		}
	}
	return limit
}
