package guard

import (
	"cmp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// tally is what the needy pods make of one offer.
type tally struct {
	*offer
	meantFor sets.Set[*claimant]
	// unjudged is set if the guard cannot say what one of those needs.
	unjudged bool
	// takers are sure to fit its node, and upheld counts those that it is meant for.
	takers []*claimant
	upheld int
	// doubted is set if only a real node can tell whether some pod fits.
	doubted bool
}

// weigh counts the nodes that the needy pods want of each offer.
func (j *judge) weigh(offers []*offer) []ruling {
	tallies := make([]*tally, len(offers))
	for i, o := range offers {
		t := &tally{offer: o, meantFor: make(sets.Set[*claimant], len(o.Pods))}
		for _, pod := range o.Pods {
			t.meantFor.Insert(j.asked[pod])
			t.unjudged = t.unjudged || j.asked[pod].unjudged()
		}
		tallies[i] = t
	}
	// Pod by pod, so that what the filters know of one stays in the processor's cache.
	for _, c := range j.queue {
		if j.view.Expired() {
			return nil
		}
		for _, t := range tallies {
			if c.needy() && t.node != nil && !t.unjudged {
				j.count(c, t)
			}
		}
	}
	rulings := make([]ruling, len(tallies))
	for i, t := range tallies {
		rulings[i] = j.rule(t)
	}
	return rulings
}

func (j *judge) count(c *claimant, t *tally) {
	own := t.meantFor.Has(c)
	switch objection := j.misfit(c, t.offer, t.node); {
	case objection != nil && !own:
	case objection != nil && !j.overrules(c, t.offer):
		c.ruledOut = cmp.Or(c.ruledOut, hold{reason: NeverFits, subject: objection.Error(), pool: t.name})
	case j.borderline(c, t.offer):
		t.doubted = true
	default:
		if t.takers = append(t.takers, c); own {
			t.upheld++
		}
	}
}

func (j *judge) rule(t *tally) ruling {
	r := ruling{Option: t.Option, needed: t.Nodes}
	// The autoscaler's count stands unless the guard knows something against it.
	if t.unjudged || t.upheld == len(t.meantFor) {
		return r
	}
	if t.node == nil {
		if !slices.ContainsFunc(j.queue, (*claimant).needy) {
			r.needed = 0
		}
		return r
	}
	r.spread = slices.ContainsFunc(t.takers, (*claimant).HasTopologyRules)
	needed := j.pack(t, r.spread)
	if t.doubted && t.probe == nil {
		needed = max(needed, 1)
	}
	r.needed = min(needed, t.Nodes)
	return r
}

// pack counts the offer's nodes that its takers fill, up to the number offered.
func (j *judge) pack(t *tally, hostsMatter bool) (nodes int) {
	j.view.Fork(func() {
		shelf := scheduling.NewNodeSet()
		var empty *scheduling.Node
		for _, c := range t.takers {
			seat := j.view.Schedule(c.Pod, shelf)
			if seat == nil && empty == nil {
				node := t.node
				if hostsMatter {
					node = scheduling.NodeFromTemplate(node, "offered-"+strconv.Itoa(shelf.Len()))
				}
				empty = j.view.AddNode(node, t.daemons, t.sibling)
				shelf.Add(empty)
				seat = j.view.Schedule(c.Pod, shelf)
			}
			if seat == empty {
				nodes, empty = nodes+1, nil
			} else if seat == nil && t.meantFor.Has(c) {
				// The autoscaler found a way, and nothing certain speaks against it.
				nodes++
			}
			if nodes >= t.Nodes {
				return
			}
		}
	})
	return nodes
}
