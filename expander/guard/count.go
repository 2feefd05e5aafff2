package guard

import (
	"cmp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// demand is the pods that need a node, as they relate to one candidate.
type demand struct {
	*candidate
	// own are the pods that the autoscaler proposed the option for.
	own sets.Set[*pendingPod]
	// uncountable is set if the guard cannot tell how much room one of those needs.
	uncountable bool
	// fitting are sure to fit the candidate's node, and ownFitting counts those in own.
	fitting    []*pendingPod
	ownFitting int
	// needsProbe is set if only a real node can tell whether some pod fits.
	needsProbe bool
}

// countNodes works out how many of each candidate's nodes are needed.
func (e *evaluator) countNodes(candidates []*candidate) []optionResult {
	demands := make([]*demand, len(candidates))
	for i, c := range candidates {
		d := &demand{candidate: c, own: make(sets.Set[*pendingPod], len(c.Pods))}
		for _, pod := range c.Pods {
			d.own.Insert(e.requested[pod])
			d.uncountable = d.uncountable || e.requested[pod].uncountable()
		}
		demands[i] = d
	}
	// Pods are the outer loop, so that a pod's PreFilter state stays in the processor's cache.
	for _, p := range e.queue {
		if e.snapshot.Expired() {
			return nil
		}
		for _, d := range demands {
			if p.needsNode() && d.node != nil && !d.uncountable {
				e.addDemand(p, d)
			}
		}
	}
	results := make([]optionResult, len(demands))
	for i, d := range demands {
		results[i] = e.resultFor(d)
	}
	return results
}

func (e *evaluator) addDemand(p *pendingPod, d *demand) {
	own := d.own.Has(p)
	switch rejection := e.checkEmpty(p, d.candidate, d.node); {
	case rejection != nil && !own:
	case rejection != nil && !e.trustsAutoscaler(p, d.candidate):
		p.neverFits = cmp.Or(p.neverFits, hold{reason: NeverFits, subject: rejection.Error(), pool: d.name})
	case e.needsProbe(p, d.candidate):
		d.needsProbe = true
	default:
		if d.fitting = append(d.fitting, p); own {
			d.ownFitting++
		}
	}
}

func (e *evaluator) resultFor(d *demand) optionResult {
	r := optionResult{Option: d.Option, needed: d.Nodes}
	// The autoscaler's count stands unless the guard knows something against it.
	if d.uncountable || d.ownFitting == len(d.own) {
		return r
	}
	if d.node == nil {
		if !slices.ContainsFunc(e.queue, (*pendingPod).needsNode) {
			r.needed = 0
		}
		return r
	}
	r.spread = slices.ContainsFunc(d.fitting, (*pendingPod).HasTopologyRules)
	needed := e.binpack(d, r.spread)
	if d.needsProbe && d.probe == nil {
		needed = max(needed, 1)
	}
	r.needed = min(needed, d.Nodes)
	return r
}

// binpack counts the nodes that the fitting pods fill, up to the option's number.
func (e *evaluator) binpack(d *demand, hostsMatter bool) (count int) {
	e.snapshot.Fork(func() {
		nodes := scheduling.NewNodeSet()
		var empty *scheduling.Node
		for _, p := range d.fitting {
			placedOn := e.snapshot.Schedule(p.Pod, nodes)
			if placedOn == nil && empty == nil {
				node := d.node
				if hostsMatter {
					node = scheduling.NodeFromTemplate(node, candidateName+"-"+strconv.Itoa(nodes.Len()))
				}
				empty = e.snapshot.AddNode(node, d.daemons, d.sample)
				nodes.Add(empty)
				placedOn = e.snapshot.Schedule(p.Pod, nodes)
			}
			if placedOn == empty {
				count, empty = count+1, nil
			} else if placedOn == nil && d.own.Has(p) {
				// The autoscaler found a place for it, and the guard cannot show that it was wrong.
				count++
			}
			if count >= d.Nodes {
				return
			}
		}
	})
	return count
}
