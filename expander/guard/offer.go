package guard

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// offer is an option, with its node as true as is known.
type offer struct {
	Option
	name string
	// asSent is the option's template, uncorrected and without pods.
	asSent scheduling.EmptyNode
	// node is nil if nothing is known of it.
	node    *corev1.Node
	daemons []*scheduling.Pod
	sibling string
	// example is the pool's newest ready node, as it really runs, or nil.
	example *scheduling.EmptyNode
	// floor is the least that node may turn out to be, while that is in doubt.
	floor *corev1.Node
	// probe is set while a node that will end that doubt is on its way.
	probe *arrivals

	shapes map[shapeKey]scheduling.EmptyNode
}

type shapeKey struct {
	node     *corev1.Node
	priority int32
}

func (j *judge) newOffer(option Option) *offer {
	o := &offer{Option: option, name: option.Pool, shapes: map[shapeKey]scheduling.EmptyNode{}}
	p, managed := j.pools.Get(option.Pool)
	if option.Template != nil {
		o.node, o.asSent = option.Template.DeepCopy(), scheduling.NewEmptyNode(option.Template, nil)
	} else if managed {
		o.node, _ = j.templates.Template(p)
	}
	if o.node == nil || len(o.node.Status.Allocatable) == 0 {
		o.node = nil
		return o
	}
	o.node = scheduling.NodeFromTemplate(o.node, "offered")
	if managed {
		o.name, o.sibling = p.Name, j.templates.SampleNodeName(p)
		j.templates.Correct(p, o.node)
		o.floor, o.example = j.floorOf(p, o.node), j.exampleOf(p, o.node)
	}
	if i := slices.IndexFunc(j.arrivals, func(a *arrivals) bool { return a.pool == p }); i >= 0 {
		o.probe = j.arrivals[i]
	}
	o.daemons = j.view.DaemonPods(o.node)
	return o
}

// exampleOf gives an offered node the size and the DaemonSet pods of its pool's
// newest. Those may be fewer than should run: a DaemonSet that is added to full
// nodes stays pending, and loses the race for a new one to the pod that is waiting.
func (j *judge) exampleOf(p *pool.Pool, offered *corev1.Node) *scheduling.EmptyNode {
	newest := lifecycle.NewestReady(j.nodes.Of(p.ID), func(m *lifecycle.Member) bool { return template.IsRepresentative(p, m) })
	if newest == nil {
		return nil
	}
	actual, exists := j.view.NodeOf(newest.ID)
	if !exists {
		return nil
	}
	node := *offered
	node.Status.Allocatable = corev1.ResourceList{}
	for name := range offered.Status.Allocatable {
		node.Status.Allocatable[name] = actual.Status.Allocatable[name]
	}
	return new(actual.EmptyAs(&node))
}

// floorOf is nil unless one real node would settle a doubt about the offered one:
// its size is an estimate, or what was learned against it is being put to the test.
func (j *judge) floorOf(p *pool.Pool, node *corev1.Node) *corev1.Node {
	if j.templates.IsProbing(p) {
		known, _ := j.templates.TemplateWithoutOverrides(p) // A pool that is retried has a template.
		return scheduling.NodeFromTemplate(known, "offered")
	}
	untraceable := func(instance cloud.Instance) bool {
		return instance.State == cloud.Running && instance.LaunchConfig == ""
	}
	if p.Machine == nil || p.Machine.Mixed || j.templates.HasLearnedSize(p) || j.credits[p.ID].expired || slices.ContainsFunc(p.Instances, untraceable) {
		return nil
	}
	floor := node.DeepCopy()
	for name, least := range p.Machine.MinAllocatable {
		if _, declared := p.Settings.Template.Allocatable[name]; !declared && least.Cmp(node.Status.Allocatable[name]) < 0 {
			floor.Status.Allocatable[name] = least
		}
	}
	return floor
}

// misfit says why the pod is certain not to fit an empty node of the offer's.
func (j *judge) misfit(c *claimant, o *offer, node *corev1.Node) error {
	key := shapeKey{node, c.Priority()}
	shape, known := o.shapes[key]
	if !known {
		// The pod would preempt the DaemonSet pods that it outranks.
		shape = scheduling.NewEmptyNode(node, slices.DeleteFunc(slices.Clone(o.daemons), func(daemon *scheduling.Pod) bool { return daemon.Priority() < key.priority }))
		o.shapes[key] = shape
	}
	return j.view.CheckEmptyNode(c.Pod, shape)
}

// overrules reports whether a pod that the offer is meant for counts as fitting
// it, whatever misfit says. The autoscaler may offer a pod a template that the
// filters here reject even when empty: it then knows what they do not, such as a
// DeviceClass that supplies a resource, or a scheduler profile that ignores one.
// Nor is a pool ruled out for a pod that its newest node could run.
func (j *judge) overrules(c *claimant, o *offer) bool {
	return cluster.OptsOutOfGuard(c.Pod.Pod) || o.Template != nil && j.view.CheckEmptyNode(c.Pod, o.asSent) != nil ||
		o.example != nil && j.view.CheckEmptyNode(c.Pod, *o.example) == nil
}

// borderline reports whether only a real node can tell if the pod fits the offer.
func (j *judge) borderline(c *claimant, o *offer) bool {
	return o.floor != nil && j.misfit(c, o, o.floor) != nil && j.misfit(c, o, o.node) == nil &&
		(o.probe == nil && !c.insists || o.probe != nil && j.mayHold(c, o.probe.clockKey(), o.probe.warmUp))
}

func (j *judge) awaitProbe(o *offer) {
	if o.probe == nil || o.floor == nil {
		return
	}
	for _, i := range o.Pods {
		if c := j.asked[i]; c.needy() && c.Pod != nil && j.borderline(c, o) {
			limit := c.watch.run(o.probe.clockKey(), o.probe.warmUp, j.now)
			c.hold = hold{reason: AwaitingProbe, pool: o.name, until: earliest(limit, o.probe.until)}
		}
	}
}
