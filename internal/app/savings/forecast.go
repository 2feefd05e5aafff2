package savings

import (
	"cmp"
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/consolidation"
)

// result is what the forecasts of some shards have found.
type result struct {
	// nodes and hourlyCost are those of the shards before any move.
	nodes       int
	hourlyCost  float64
	moveSavings []moveSaving
	// growth is how many nodes consolidation alone adds to each pool, or takes from it.
	growth map[*pool]int
}

// forecast searches as many shards as there is time for, and at least one.
func (a *analysis) forecast(ctx context.Context) (result, error) {
	total, began := result{growth: map[*pool]int{}}, time.Now()
	var mu sync.Mutex
	searching, ctx := errgroup.WithContext(ctx)
	searching.SetLimit(runtime.GOMAXPROCS(0))
	for i, s := range a.split() {
		searching.Go(func() error {
			if i > 0 && a.SearchTime > 0 && time.Since(began) > a.SearchTime {
				return nil
			}
			found, err := a.forecastShard(ctx, s)
			mu.Lock()
			defer mu.Unlock()
			total.nodes, total.hourlyCost = total.nodes+len(s.nodes), total.hourlyCost+s.hourlyCost()
			total.moveSavings = append(total.moveSavings, found.moveSavings...)
			for p, nodes := range found.growth {
				total.growth[p] += nodes
			}
			return err
		})
	}
	err := searching.Wait()
	return total, err
}

// shardForecast is the forecast of one shard, whose constraints are lifted in turn.
type shardForecast struct {
	*analysis
	*consolidation.Forecast
	poolOf map[*consolidation.Pool]*pool
	// nodes has the shard's real nodes, by name.
	nodes map[string]*node
	// drainBlockersIgnored is set once every node may be drained.
	drainBlockersIgnored bool
	// atMaximum has the pools whose maximum was lifted. shrunkHPAs names an HPA once for each replica that
	// was deleted. relaxedWorkloads has the workloads whose hostname spread or anti-affinity was dropped.
	atMaximum        []*consolidation.Pool
	shrunkHPAs       []Item
	relaxedWorkloads map[string]bool
}

func (a *analysis) forecastShard(ctx context.Context, s *shard) (result, error) {
	sf, steps, err := a.medianShardForecast(ctx, s)
	if err != nil {
		return result{}, err
	}
	found := result{growth: map[*pool]int{}}
	for _, step := range steps {
		found.moveSavings = append(found.moveSavings, sf.classifyMove(step))
		sf.addGrowth(step, found.growth)
	}
	// What follows depends on changes that the user has yet to choose, so it is an estimate anyway.
	sf.State.SkipScores = true
	for _, c := range constraints {
		if !c.lift(sf) {
			continue
		}
		if steps, err = sf.run(ctx); err != nil {
			return result{}, err
		}
		for _, step := range steps {
			found.moveSavings = append(found.moveSavings, c.attribute(sf, step))
		}
	}
	return found, nil
}

// medianShardForecast lets consolidation run with no constraint lifted. The scheduler breaks ties at random, which
// can decide a whole move. That matters in a small cluster, so there it returns the run with the median saving of several.
func (a *analysis) medianShardForecast(ctx context.Context, s *shard) (*shardForecast, []consolidation.Step, error) {
	const smallClusterPods, runsIfSmall = 500, 5
	type outcome struct {
		*shardForecast
		steps  []consolidation.Step
		saving float64
	}
	outcomes := make([]outcome, 1)
	if len(a.Objects.Pods) <= smallClusterPods {
		outcomes = make([]outcome, runsIfSmall)
	}
	for i := range outcomes {
		o, err := &outcomes[i], error(nil)
		if o.shardForecast, err = a.newShardForecast(ctx, s); err != nil {
			return nil, nil, err
		}
		o.TieBreaker = rand.New(rand.NewPCG(uint64(i), 0)).IntN
		if o.steps, err = o.run(ctx); err != nil {
			return nil, nil, err
		}
		for _, step := range o.steps {
			o.saving += step.Saving
		}
	}
	slices.SortStableFunc(outcomes, func(x, y outcome) int { return cmp.Compare(x.saving, y.saving) })
	median := outcomes[len(outcomes)/2]
	return median.shardForecast, median.steps, nil
}

func (sf *shardForecast) run(ctx context.Context) ([]consolidation.Step, error) {
	return sf.Run(ctx, func(n *consolidation.Node) bool { return sf.drainBlockersIgnored || len(sf.Blockers[n.Name]) == 0 }, sf.Now)
}

func (a *analysis) newShardForecast(ctx context.Context, s *shard) (sf *shardForecast, err error) {
	sf = &shardForecast{analysis: a, poolOf: map[*consolidation.Pool]*pool{}, nodes: map[string]*node{}, relaxedWorkloads: map[string]bool{}}
	var state consolidation.ClusterState
	described := map[*pool]*consolidation.Pool{}
	for _, p := range a.pools {
		if p.excludedBecause == "" {
			described[p] = a.toConsolidationPool(p, s.maxRemove[p], s.maxAdd[p])
			if _, grows := s.maxAdd[p]; !grows {
				described[p].Template = nil
			}
			sf.poolOf[described[p]], state.Pools = p, append(state.Pools, described[p])
		}
	}
	for _, n := range s.nodes {
		if sf.nodes[n.Name] = n; n.ready && described[n.pool] != nil {
			n.addTo(described[n.pool])
		}
	}
	state.ReplicasOutside = consolidation.ReplicasOutside(a.Objects, func(name string) bool { return sf.nodes[name] != nil })
	// A shard of a larger cluster lacks most of the nodes that the scheduler would compare.
	state.SkipScores = len(s.nodes) < len(a.Objects.Nodes)
	launched := map[*consolidation.Pool]int{}
	sf.Forecast, err = consolidation.NewForecast(ctx, a.objectsOf(s), state, func(p *consolidation.Pool) *corev1.Node {
		launched[p]++
		return sf.poolOf[p].launch(launched[p])
	})
	return sf, err
}

func (n *node) addTo(p *consolidation.Pool) {
	p.Nodes = append(p.Nodes, &consolidation.Node{Name: n.Name, Pool: p, Price: p.Price})
}

func (sf *shardForecast) addGrowth(step consolidation.Step, growth map[*pool]int) {
	for _, n := range step.Remove {
		growth[sf.poolOf[n.Pool]]--
	}
	for _, p := range step.Add {
		growth[sf.poolOf[p]]++
	}
}

// poolsLosingNodes lists the pools that lose a node in a step.
func (sf *shardForecast) poolsLosingNodes(step consolidation.Step) (pools []*pool) {
	for _, n := range step.Remove {
		if p := sf.poolOf[n.Pool]; !slices.Contains(pools, p) {
			pools = append(pools, p)
		}
	}
	return pools
}
