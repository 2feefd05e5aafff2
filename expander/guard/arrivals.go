package guard

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/template"
)

// tier is the warming or the coming nodes of one pool.
type tier struct {
	*arrivals
	reason Reason
	shelf  *scheduling.NodeSet
	byNode map[*scheduling.Node]*lifecycle.Member
}

// One clock covers a pod's whole wait for a pool: coming, warming and probing.
func (a *arrivals) clockKey() clockKey { return clockKey{pool: a.pool.ID} }

func (t *tier) holdOn(node *scheduling.Node, podsLimit time.Time) hold {
	member := t.byNode[node]
	return hold{
		reason: t.reason, subject: node.Name, pool: t.pool.Name, instance: member.ID,
		until: earliest(earliest(podsLimit, t.until), member.OrderedAt.Add(t.warmUp)),
	}
}

// expectArrivals moves the view on to when the pools have kept their promises,
// and returns the room that this adds, the soonest first.
func (j *judge) expectArrivals() []*tier {
	var warming, coming []*tier
	for _, a := range j.arrivals {
		young := &tier{a, FitsWarmingNode, scheduling.NewNodeSet(), map[*scheduling.Node]*lifecycle.Member{}}
		ordered := &tier{a, FitsComingNode, scheduling.NewNodeSet(), map[*scheduling.Node]*lifecycle.Member{}}
		daemons, sibling := map[string][]*scheduling.Pod{}, j.templates.SampleNodeName(a.pool)
		for _, member := range a.members {
			if node, joined := j.view.NodeOf(member.ID); joined {
				settled := a.settledForm(member, node.Node)
				j.view.UpdateNode(node, settled, j.view.MissingDaemonPods(node, settled), sibling)
				young.add(node, member)
				continue
			}
			node := scheduling.NodeFromTemplate(a.settled, fmt.Sprintf("coming-%d-%d", len(coming), ordered.shelf.Len()))
			template.InZone(node, a.pool.Machine, member.Zone)
			if _, known := daemons[member.Zone]; !known {
				daemons[member.Zone] = j.view.DaemonPods(node)
			}
			ordered.add(j.view.AddNode(node, daemons[member.Zone], sibling), member)
		}
		warming, coming = append(warming, young), append(coming, ordered)
	}
	return slices.DeleteFunc(append(warming, coming...), func(t *tier) bool { return t.shelf.Len() == 0 })
}

// awaitingStart finds the pods that wait for a starting node. The provider shows
// such a node as upcoming, so the autoscaler never asks about them.
func (j *judge) awaitingStart() map[Pod]hold {
	if !slices.ContainsFunc(j.arrivals, func(a *arrivals) bool {
		return slices.ContainsFunc(a.members, func(m *lifecycle.Member) bool { return m.Phase == lifecycle.Starting && m.Idle })
	}) {
		return nil
	}
	j.enlist(nil)
	j.seatOnExisting()
	j.seatOnArrivals()
	holds := map[Pod]hold{}
	for _, c := range j.queue {
		if c.demands && c.hold.reason == FitsWarmingNode {
			holds[PodOf(c.Pod.Pod)] = c.hold
		}
	}
	return holds
}

func (t *tier) add(node *scheduling.Node, member *lifecycle.Member) {
	t.shelf.Add(node)
	t.byNode[node] = member
}
