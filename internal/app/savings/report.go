package savings

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/status"
)

// maxItems is how many objects a cause names.
const maxItems = 5

// Report is what a cluster costs and could save. Money is in US dollars an hour.
type Report struct {
	Cluster    string    `json:"cluster,omitempty"`
	Time       time.Time `json:"time"`
	Nodes      int       `json:"nodes"`
	HourlyCost float64   `json:"hourlyCost"`
	// HourlySaving is what consolidation would save as things are, and the sum of Causes.
	// It is nil if the pods could not be read.
	HourlySaving *float64 `json:"hourlySaving"`
	Causes       []Cause  `json:"causes"`
	// FurtherHourlySaving comes on top, needs changes from the operator, and is the sum of FurtherCauses.
	FurtherHourlySaving float64 `json:"furtherHourlySaving"`
	FurtherCauses       []Cause `json:"furtherCauses"`
	Risks               []Risk  `json:"risks"`
	Pools               []Pool  `json:"pools"`
	// Estimated is set if any pool's price is an estimate. Inferred is set if the pools come from the nodes' labels.
	Estimated bool `json:"estimated"`
	Inferred  bool `json:"inferred"`
	// SearchedNodes is less than Nodes if the savings are scaled up from a sample.
	SearchedNodes int `json:"searchedNodes"`
	// Unread says what could not be read, and how the report errs without it.
	Unread []string `json:"unread"`
	// Saved is what an installed nodeweir has saved so far, in US dollars in all.
	Saved status.Saved `json:"saved,omitzero"`

	// poolNames are by ID.
	poolNames map[string]string
	// These are copied from the Input.
	poolFlags, isProvider bool
	consolidateAfter      time.Duration
}

// Pool is one row of the cost by pool.
type Pool struct {
	Name       string  `json:"name"`
	Type       string  `json:"type,omitempty"`
	Spot       bool    `json:"spot,omitempty"`
	Nodes      int     `json:"nodes"`
	HourlyCost float64 `json:"hourlyCost"`
	Estimated  bool    `json:"estimated"`
	// Requested is the share of the allocatable CPU and memory that pods request. It is nil if they could not be read.
	Requested *Use `json:"requested,omitempty"`
	// After is the pool after consolidation. It is nil unless every node was searched.
	After *Size `json:"after,omitempty"`
	// ExcludedBecause says why consolidation leaves the pool alone, if it does.
	ExcludedBecause string `json:"fixed,omitempty"`

	pools []*pool
}

// Use has shares between 0 and 1.
type Use struct {
	CPU    float64 `json:"cpu"`
	Memory float64 `json:"memory"`
}

// Size is a number of nodes, and their cost.
type Size struct {
	Nodes      int     `json:"nodes"`
	HourlyCost float64 `json:"hourlyCost"`
}

// Cause is one part of a saving.
type Cause struct {
	Reason       Reason  `json:"reason"`
	Title        string  `json:"title"`
	HourlySaving float64 `json:"hourlySaving"`
	Fix          string  `json:"fix"`
	// Items are the objects that account for most of it, the largest first. MoreItems counts the rest.
	Items     []Item `json:"items"`
	MoreItems int    `json:"moreItems,omitempty"`
}

// Item is an object behind a cause.
type Item struct {
	Object  string `json:"object"`
	Problem string `json:"problem,omitempty"`
	Fix     string `json:"fix,omitempty"`
	// Nodes and HourlySaving are set only for a pool that consolidation alone shrinks. Nodes counts
	// its existing nodes that are removed, and HourlySaving is its part of the saving.
	Nodes        int     `json:"nodes,omitempty"`
	HourlySaving float64 `json:"hourlySaving,omitempty"`
}

// Risk is something that makes the autoscaler add too many nodes. It has no lasting cost.
type Risk struct {
	Reason  Reason `json:"reason"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

// describe fills in all that needs no forecast.
func (a *analysis) describe() Report {
	r := Report{
		Cluster: a.Cluster, Time: a.Now.UTC().Truncate(time.Second), Inferred: a.inferred,
		Causes: []Cause{}, FurtherCauses: []Cause{}, Risks: a.risks(), Unread: a.allUnread(),
		Saved: a.Saved, poolNames: map[string]string{}, poolFlags: a.PoolFlags, isProvider: a.IsProvider, consolidateAfter: a.ConsolidateAfter,
	}
	rows := map[string]int{}
	for _, p := range a.pools {
		r.poolNames[p.id] = p.name
		key := fmt.Sprint(p.name, "/", p.instanceType, p.spot, p.excludedBecause)
		if _, has := rows[key]; !has {
			rows[key], r.Pools = len(r.Pools), append(r.Pools, Pool{Name: p.name, Type: p.instanceType, Spot: p.spot, ExcludedBecause: p.excludedBecause})
		}
		r.Pools[rows[key]].pools = append(r.Pools[rows[key]].pools, p)
	}
	for i := range r.Pools {
		row := &r.Pools[i]
		size := row.size(nil)
		row.Nodes, row.HourlyCost = size.Nodes, size.HourlyCost
		row.Estimated = slices.ContainsFunc(row.pools, func(p *pool) bool { return p.price.Estimated })
		if !a.PodsUnread && row.Nodes > 0 {
			row.Requested = row.use()
		}
		r.Nodes, r.HourlyCost, r.Estimated = r.Nodes+row.Nodes, round(r.HourlyCost+row.HourlyCost), r.Estimated || row.Estimated
	}
	slices.SortStableFunc(r.Pools, func(x, y Pool) int {
		return cmp.Or(cmp.Compare(y.HourlyCost, x.HourlyCost), cmp.Compare(x.Name, y.Name))
	})
	return r
}

func (row Pool) size(growth map[*pool]int) (size Size) {
	for _, p := range row.pools {
		nodes := len(p.nodes) + growth[p]
		size.Nodes, size.HourlyCost = size.Nodes+nodes, round(size.HourlyCost+float64(nodes)*p.price.Hourly)
	}
	return size
}

func (row Pool) use() *Use {
	requested, allocatable := corev1.ResourceList{}, corev1.ResourceList{}
	add := func(total, more corev1.ResourceList) {
		for name, quantity := range more {
			sum := total[name]
			sum.Add(quantity)
			total[name] = sum
		}
	}
	for _, p := range row.pools {
		for _, n := range p.nodes {
			add(requested, n.requested)
			add(allocatable, n.Status.Allocatable)
		}
	}
	return &Use{CPU: round(share(requested, allocatable, corev1.ResourceCPU)), Memory: round(share(requested, allocatable, corev1.ResourceMemory))}
}

// addForecast fills in what the forecast has found.
func (r *Report) addForecast(found result) {
	scale := 1.0
	if r.SearchedNodes = found.nodes; found.nodes == r.Nodes {
		for i := range r.Pools {
			r.Pools[i].After = new(r.Pools[i].size(found.growth))
		}
	} else if found.hourlyCost > 0 {
		scale = r.HourlyCost / found.hourlyCost
	}

	r.HourlySaving = new(0.0)
	for _, c := range causesOf(found.moveSavings, scale) {
		if descriptions[c.Reason].further {
			r.FurtherCauses, r.FurtherHourlySaving = append(r.FurtherCauses, c), round(r.FurtherHourlySaving+c.HourlySaving)
		} else {
			r.Causes, *r.HourlySaving = append(r.Causes, c), round(*r.HourlySaving+c.HourlySaving)
		}
	}
}

// causesOf sums findings by their reason, the largest first.
func causesOf(moveSavings []moveSaving, scale float64) (causes []Cause) {
	byReason := map[Reason][]moveSaving{}
	for _, f := range moveSavings {
		byReason[f.reason] = append(byReason[f.reason], f)
	}
	for reason, own := range byReason {
		c := Cause{Reason: reason, Title: descriptions[reason].title, Fix: descriptions[reason].fix, Items: []Item{}}
		weights, indexes := map[string]float64{}, map[string]int{}
		for _, f := range own {
			c.HourlySaving += f.saving
			for _, item := range f.items {
				if i, seen := indexes[item.Object]; seen {
					c.Items[i].Nodes += item.Nodes
					c.Items[i].HourlySaving += item.HourlySaving
				} else {
					indexes[item.Object], c.Items = len(c.Items), append(c.Items, item)
				}
				weights[item.Object] += cmp.Or(item.HourlySaving, f.saving/float64(len(f.items)))
			}
		}
		for i, item := range c.Items {
			c.Items[i].Nodes, c.Items[i].HourlySaving = int(math.Round(float64(item.Nodes)*scale)), round(item.HourlySaving*scale)
		}
		slices.SortFunc(c.Items, func(a, b Item) int {
			return cmp.Or(cmp.Compare(round(weights[b.Object]), round(weights[a.Object])), cmp.Compare(a.Object, b.Object))
		})
		c.HourlySaving, c.MoreItems, c.Items = round(c.HourlySaving*scale), max(0, len(c.Items)-maxItems), c.Items[:min(len(c.Items), maxItems)]
		causes = append(causes, c)
	}
	slices.SortFunc(causes, func(a, b Cause) int {
		return cmp.Or(cmp.Compare(b.HourlySaving, a.HourlySaving), cmp.Compare(a.Reason, b.Reason))
	})
	return causes
}

// round keeps the noise of floating-point sums out of the JSON.
func round(value float64) float64 { return math.Round(value*1e6) / 1e6 }
