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
	nodes      int
	hourlyCost float64
	findings   []finding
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
			total.findings = append(total.findings, found.findings...)
			for p, nodes := range found.growth {
				total.growth[p] += nodes
			}
			return err
		})
	}
	err := searching.Wait()
	return total, err
}

// trial is the forecast of one shard, whose constraints are lifted in turn.
type trial struct {
	*analysis
	*consolidation.Forecast
	poolOf map[*consolidation.Pool]*pool
	// nodes has the shard's real nodes, by name.
	nodes map[string]*node
	// unblocked is set once every node may be drained.
	unblocked bool
	// These are the pools whose maximum was lifted, an HPA for each replica that was
	// deleted, and the workloads that lost their rules about nodes.
	atMaximum []*consolidation.Pool
	shrunk    []Item
	spread    map[string]bool
}

func (a *analysis) forecastShard(ctx context.Context, s *shard) (result, error) {
	t, steps, err := a.medianTrial(ctx, s)
	if err != nil {
		return result{}, err
	}
	found := result{growth: map[*pool]int{}}
	for _, step := range steps {
		found.findings = append(found.findings, t.blameShape(step))
		t.count(step, found.growth)
	}
	// What follows depends on changes that the user has yet to choose, so it is an estimate anyway.
	t.State.SkipScores = true
	for _, c := range constraints {
		if !c.lift(t) {
			continue
		}
		if steps, err = t.run(ctx); err != nil {
			return result{}, err
		}
		for _, step := range steps {
			found.findings = append(found.findings, c.blame(t, step))
		}
	}
	return found, nil
}

// medianTrial lets consolidation run with no constraint lifted. The scheduler breaks ties at random,
// which can decide a whole move. In a small cluster that matters, so it is the median of several runs.
func (a *analysis) medianTrial(ctx context.Context, s *shard) (*trial, []consolidation.Step, error) {
	const smallClusterPods, runsIfSmall = 500, 5
	type outcome struct {
		*trial
		steps  []consolidation.Step
		saving float64
	}
	outcomes := make([]outcome, 1)
	if len(a.Objects.Pods) <= smallClusterPods {
		outcomes = make([]outcome, runsIfSmall)
	}
	for i := range outcomes {
		o, err := &outcomes[i], error(nil)
		if o.trial, err = a.newTrial(ctx, s); err != nil {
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
	return median.trial, median.steps, nil
}

func (t *trial) run(ctx context.Context) ([]consolidation.Step, error) {
	return t.Run(ctx, func(n *consolidation.Node) bool { return t.unblocked || len(t.Blockers[n.Name]) == 0 }, t.Now)
}

func (a *analysis) newTrial(ctx context.Context, s *shard) (t *trial, err error) {
	t = &trial{analysis: a, poolOf: map[*consolidation.Pool]*pool{}, nodes: map[string]*node{}, spread: map[string]bool{}}
	var searched consolidation.ClusterState
	described := map[*pool]*consolidation.Pool{}
	for _, p := range a.pools {
		if p.excludedBecause == "" {
			described[p] = a.forSearch(p, s.maxRemove[p], s.maxAdd[p])
			if _, grows := s.maxAdd[p]; !grows {
				described[p].Template = nil
			}
			t.poolOf[described[p]], searched.Pools = p, append(searched.Pools, described[p])
		}
	}
	for _, n := range s.nodes {
		if t.nodes[n.Name] = n; n.ready && described[n.pool] != nil {
			n.addTo(described[n.pool])
		}
	}
	searched.ReplicasOutside = consolidation.ReplicasOutside(a.Objects, func(name string) bool { return t.nodes[name] != nil })
	// A shard of a larger cluster lacks most of the nodes that the scheduler would compare.
	searched.SkipScores = len(s.nodes) < len(a.Objects.Nodes)
	launched := map[*consolidation.Pool]int{}
	t.Forecast, err = consolidation.NewForecast(ctx, a.objectsOf(s), searched, func(p *consolidation.Pool) *corev1.Node {
		launched[p]++
		return t.poolOf[p].launch(launched[p])
	})
	return t, err
}

func (n *node) addTo(p *consolidation.Pool) {
	p.Nodes = append(p.Nodes, &consolidation.Node{Name: n.Name, Pool: p, Price: p.Price})
}

func (t *trial) count(step consolidation.Step, growth map[*pool]int) {
	for _, n := range step.Remove {
		growth[t.poolOf[n.Pool]]--
	}
	for _, p := range step.Add {
		growth[t.poolOf[p]]++
	}
}

// poolsLeft lists the pools that lose a node in a step.
func (t *trial) poolsLeft(step consolidation.Step) (pools []*pool) {
	for _, n := range step.Remove {
		if p := t.poolOf[n.Pool]; !slices.Contains(pools, p) {
			pools = append(pools, p)
		}
	}
	return pools
}
