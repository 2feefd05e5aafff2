package savings

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/consolidation"
)

// The time of a forecast grows faster than its cluster, so a cluster beyond these sizes is split.
const (
	maxShardNodes = 120
	maxShardPods  = 2400
)

// A shard is a part of the cluster that is forecast as if it were the whole.
type shard struct {
	nodes   []*node
	pending []*corev1.Pod
	// maxRemove and maxAdd are the shard's part of what each pool's bounds allow. A pool
	// that is not in maxAdd does not grow in this shard.
	maxRemove, maxAdd map[*pool]int
}

// split divides the nodes into shards that resemble each other, and therefore the whole cluster.
// It sorts similar nodes next to each other, and gives each shard one from every chunk.
func (a *analysis) split() []*shard {
	var nodes []*node
	for _, p := range a.pools {
		nodes = append(nodes, p.nodes...)
	}
	shards := make([]*shard, min(len(nodes), 1+max((len(nodes)-1)/maxShardNodes, (len(a.Objects.Pods)-len(a.podsOn[""]))/maxShardPods)))
	for i := range shards {
		shards[i] = &shard{maxRemove: map[*pool]int{}, maxAdd: map[*pool]int{}}
	}
	use := make(map[*node]float64, len(nodes))
	for _, n := range nodes {
		use[n] = n.utilization()
	}
	slices.SortFunc(nodes, func(x, y *node) int {
		return cmp.Or(cmp.Compare(x.pool.price.Hourly, y.pool.price.Hourly), cmp.Compare(x.pool.id, y.pool.id), cmp.Compare(use[x], use[y]), cmp.Compare(x.Name, y.Name))
	})

	aboveMin := map[*pool]int{}
	random := rand.New(rand.NewPCG(0, 0))
	for _, p := range a.pools {
		aboveMin[p] = len(slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return !n.ready })) - p.min
	}
	for _, alike := range a.interchangeablePools(len(shards) > 1) {
		room := 0
		for _, p := range alike {
			room += max(0, p.max-len(p.nodes)-p.unregistered)
		}
		for i, s := range random.Perm(len(shards)) {
			shards[s].maxAdd[alike[i%len(alike)]] = (room + i) / len(shards)
		}
	}
	for similar := range slices.Chunk(nodes, len(shards)) {
		for i, s := range random.Perm(len(shards))[:len(similar)] {
			n := similar[i]
			shards[s].nodes = append(shards[s].nodes, n)
			if n.ready && aboveMin[n.pool] > 0 {
				aboveMin[n.pool]--
				shards[s].maxRemove[n.pool]++
			}
		}
	}
	for i, pod := range a.podsOn[""] {
		shards[i%len(shards)].pending = append(shards[i%len(shards)].pending, pod)
	}
	return shards
}

// interchangeablePools returns the pools that can grow, in sets. With merge, pools whose new nodes are alike
// share a set. A shard needs only one pool of each set, and every extra pool slows its search.
func (a *analysis) interchangeablePools(merge bool) (groups [][]*pool) {
	indexes := map[string]int{}
	for _, p := range a.pools {
		if p.template == nil || p.excludedBecause != "" {
			continue
		}
		key := p.id
		if size := p.template.Status.Allocatable; merge {
			key = fmt.Sprint(p.instanceType, p.price, p.zones, p.max > 0, size.Cpu(), size.Memory(), size.Pods(), len(size), a.schedulingKey(p.template))
		}
		if _, has := indexes[key]; !has {
			indexes[key], groups = len(groups), append(groups, nil)
		}
		groups[indexes[key]] = append(groups[indexes[key]], p)
	}
	return groups
}

func (s *shard) hourlyCost() (cost float64) {
	for _, n := range s.nodes {
		cost += n.pool.price.Hourly
	}
	return cost
}

// objectsOf is the cluster with only a shard's nodes and pods.
func (a *analysis) objectsOf(s *shard) cluster.Objects {
	objects := a.Objects
	objects.Nodes, objects.Pods = map[cache.ObjectName]*corev1.Node{}, map[cache.ObjectName]*corev1.Pod{}
	pods := slices.Clone(s.pending)
	for _, n := range s.nodes {
		objects.Nodes[cache.MetaObjectToName(n)], pods = n.Node, append(pods, a.podsOn[n.Name]...)
	}
	for _, pod := range pods {
		objects.Pods[cache.MetaObjectToName(pod)] = pod
	}
	return objects
}

// toConsolidationPool describes a pool as the controller would, without its nodes.
func (a *analysis) toConsolidationPool(p *pool, maxRemove, maxAdd int) *consolidation.Pool {
	actual := cmp.Or(p.copiedFrom, p)
	described := &consolidation.Pool{
		ID: p.id, Name: p.name, ConsolidateAfter: cmp.Or(actual.consolidateAfter, a.ConsolidateAfter),
		BootTime: cmp.Or(actual.bootTime, consolidation.DefaultBootTime), TargetUtilization: actual.targetUtilization,
		MaxRemove: maxRemove, MaxAdd: maxAdd, Template: consolidation.WithoutUnknownZone(p.template, p.zones), Price: p.price,
	}
	if sample := actual.newestReady(); sample != nil {
		described.CSINodeName = sample.Name
	}
	return described
}

// launch returns the pool's nth new node. A group spreads its instances over its zones.
func (p *pool) launch(nth int) *corev1.Node {
	if len(p.zones) < 2 {
		return p.template
	}
	launched := *p.template
	launched.Labels = maps.Clone(launched.Labels)
	for key, value := range launched.Labels {
		if cluster.IsZoneLabel(key) && slices.Contains(p.zones, value) {
			launched.Labels[key] = p.zones[nth%len(p.zones)]
		}
	}
	return &launched
}
