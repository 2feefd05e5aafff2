package guard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/fit"
	"github.com/nodeweir/nodeweir/provider/template"
)

// tier is the warming or the coming nodes of one pool.
type tier struct {
	*arrivals
	reason Reason
	shelf  *fit.Shelf
	byNode map[*fit.Node]arrival
}

// One clock covers a pod's whole wait for a pool: coming, warming and probing.
func (a *arrivals) clockKey() clockKey { return clockKey{pool: a.pool.ID} }

func (t *tier) holdOn(node *fit.Node, podsLimit time.Time) hold {
	member := t.byNode[node]
	return hold{
		reason: t.reason, subject: node.Name, pool: t.pool.Name, instance: member.ID,
		until: earliest(earliest(podsLimit, t.until), member.ordered.Add(t.warmUp)),
	}
}

// expectArrivals moves the view on to when the pools have kept their promises,
// and returns the room that this adds, the soonest first.
func (j *judge) expectArrivals() []*tier {
	var warming, coming []*tier
	for _, a := range j.arrivals {
		young := &tier{a, FitsWarmingNode, fit.NewShelf(), map[*fit.Node]arrival{}}
		ordered := &tier{a, FitsComingNode, fit.NewShelf(), map[*fit.Node]arrival{}}
		daemons := map[string][]*fit.Pod{}
		for _, member := range a.members {
			if member.node != nil {
				settled := settledForm(member, a)
				j.view.Recast(member.node, settled, j.view.MissingDaemonPods(member.node, settled), a.sibling)
				young.add(member.node, member)
				continue
			}
			node := named(a.settled, fmt.Sprintf("coming-%d-%d", len(coming), ordered.shelf.Len()))
			template.InZone(node, a.pool.Machine, member.Zone)
			if _, known := daemons[member.Zone]; !known {
				daemons[member.Zone] = j.view.DaemonPods(node)
			}
			ordered.add(j.view.Suppose(node, daemons[member.Zone], a.sibling), member)
		}
		warming, coming = append(warming, young), append(coming, ordered)
	}
	return slices.DeleteFunc(append(warming, coming...), func(t *tier) bool { return t.shelf.Len() == 0 })
}

func (t *tier) add(node *fit.Node, member arrival) {
	t.shelf.Add(node)
	t.byNode[node] = member
}

// named makes one node from a template. The prefix is one that no real name can have.
func named(template *corev1.Node, name string) *corev1.Node {
	node := *template
	node.Name = "_" + name
	node.Labels = map[string]string{}
	maps.Copy(node.Labels, template.Labels)
	node.Labels[corev1.LabelHostname] = node.Name
	return &node
}

// settledForm is a young node with all that it lacks for now, whatever that is.
func settledForm(member arrival, a *arrivals) *corev1.Node {
	actual := member.node.Node
	expected := named(a.settled, "")
	template.InZone(expected, a.pool.Machine, cmp.Or(actual.Labels[corev1.LabelTopologyZone], member.Zone))

	node := *actual
	node.Labels = expected.Labels
	node.Labels[corev1.LabelHostname] = actual.Name
	maps.Copy(node.Labels, actual.Labels)
	node.Spec.Taints = slices.Concat(expected.Spec.Taints, slices.DeleteFunc(slices.Clone(actual.Spec.Taints), func(taint corev1.Taint) bool {
		return !lasts(taint, member.node, expected)
	}))
	node.Status.Conditions = expected.Status.Conditions
	node.Status.Allocatable = corev1.ResourceList{}
	maps.Copy(node.Status.Allocatable, actual.Status.Allocatable)
	for name, quantity := range expected.Status.Allocatable {
		if template.IsDevice(name) && !template.Offers(actual, name) {
			node.Status.Allocatable[name] = quantity
		}
	}
	return &node
}

// hasSettled reports whether a node has nothing left to wait for. Labels do not
// count: a declared one that no node ever gets must not cost a pool its credit.
func hasSettled(node *fit.Node, expected *corev1.Node) bool {
	for name := range expected.Status.Allocatable {
		if template.IsDevice(name) && template.Offers(expected, name) && !template.Offers(node.Node, name) {
			return false
		}
	}
	return cluster.Ready(node.Node) && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !lasts(taint, node, expected)
	})
}

// lasts reports whether a young node's taint is there to stay: its pool is known
// for it, or a workload on the node was written with it in mind.
func lasts(taint corev1.Taint, node *fit.Node, expected *corev1.Node) bool {
	if slices.ContainsFunc(expected.Spec.Taints, func(known corev1.Taint) bool { return known.MatchTaint(&taint) }) {
		return true
	}
	if cluster.Passing(taint) {
		return false
	}
	for pod := range node.Pods() {
		if pod.Spec.NodeName != "" && cluster.Ordinary(pod) && slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == taint.Key }) {
			return true
		}
	}
	return false
}
