package guard

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/fit"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// offer is an option, with its node as true as is known.
type offer struct {
	Option
	name string
	// asSent is the option's template, uncorrected and without pods.
	asSent fit.Shape
	// node is nil if nothing is known of it.
	node    *corev1.Node
	daemons []*fit.Pod
	sibling string
	// floor is the least that node may turn out to be, while that is in doubt.
	floor *corev1.Node
	// probe is set while a node that will end that doubt is on its way.
	probe *arrivals

	shapes map[shapeKey]fit.Shape
}

type shapeKey struct {
	node     *corev1.Node
	priority int32
}

func (j *judge) newOffer(option Option) *offer {
	o := &offer{Option: option, name: option.Pool, shapes: map[shapeKey]fit.Shape{}}
	p, managed := j.pools.Get(option.Pool)
	if option.Template != nil {
		o.node, o.asSent = option.Template.DeepCopy(), fit.NewShape(option.Template, nil)
	} else if managed {
		o.node, _ = j.templates.Node(p)
	}
	if o.node == nil || len(o.node.Status.Allocatable) == 0 {
		o.node = nil
		return o
	}
	o.node = fit.Named(o.node, "offered")
	if managed {
		o.name, o.sibling = p.Name, j.templates.Sibling(p)
		j.templates.Correct(p, o.node)
		o.floor = j.floorOf(p, o.node)
	}
	if i := slices.IndexFunc(j.arrivals, func(a *arrivals) bool { return a.pool == p }); i >= 0 {
		o.probe = j.arrivals[i]
	}
	o.daemons = j.view.DaemonPods(o.node)
	return o
}

// floorOf is nil unless the node's size is an estimate that one real node would replace.
func (j *judge) floorOf(p *pool.Pool, node *corev1.Node) *corev1.Node {
	untraceable := func(instance cloud.Instance) bool {
		return instance.State == cloud.Running && instance.LaunchConfig == ""
	}
	if p.Machine == nil || p.Machine.Mixed || j.templates.Learned(p) || j.credits[p.ID].expired || slices.ContainsFunc(p.Instances, untraceable) {
		return nil
	}
	floor := node.DeepCopy()
	for name, least := range p.Machine.Floor {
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
		shape = fit.NewShape(node, slices.DeleteFunc(slices.Clone(o.daemons), func(daemon *fit.Pod) bool { return daemon.Priority() < key.priority }))
		o.shapes[key] = shape
	}
	return j.view.Misfit(c.Pod, shape)
}

// overrules reports whether a pod that the offer is meant for counts as fitting
// it, whatever misfit says. The autoscaler may offer a pod a template that the
// filters here reject even when empty: it then knows what they do not, such as a
// DeviceClass that supplies a resource, or a scheduler profile that ignores one.
func (j *judge) overrules(c *claimant, o *offer) bool {
	return cluster.OptsOut(c.Pod.Pod) || o.Template != nil && j.view.Misfit(c.Pod, o.asSent) != nil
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
