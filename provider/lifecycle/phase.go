package lifecycle

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// observe returns the successor of a member.
func (o *observer) observe(m Member, instance cloud.Instance, node *corev1.Node) *Member {
	m.Instance, m.Node = instance, node
	if m.OrderedAt = cmp.Or(m.OrderedAt, instance.Created); node == nil && m.OrderedAt.IsZero() && o.firstLook {
		// It was there when nodeweir started, and the cloud does not say since when.
		m.OrderedAt = o.now
	}
	if node != nil {
		if joined := node.CreationTimestamp.Time; m.OrderedAt.IsZero() || joined.Before(m.OrderedAt) {
			m.OrderedAt = joined
		}
		o.record(&m)
		if m.StartedAt.IsZero() {
			o.followStart(&m)
		}
	}
	m.Phase = o.phaseOf(&m)
	return &m
}

func (o *observer) overdue(m *Member) bool { return o.now.Sub(m.OrderedAt) >= o.warmUp }

func (o *observer) phaseOf(m *Member) Phase {
	switch {
	case m.State == cloud.Deleting || m.Node != nil && cluster.IsOutOfService(m.Node):
		return Leaving
	case m.Node == nil && m.Initial == nil && !o.overdue(m):
		return Ordered
	case m.Node == nil:
		return Impaired
	case m.StartedAt.IsZero() && !m.Failed:
		return Starting
	case m.StartedAt.IsZero() || o.worsened(m):
		return Impaired
	}
	return Ready
}

// worsened reports whether a node has turned unready, or gained a taint, since it came up.
func (o *observer) worsened(m *Member) bool {
	return m.schedulable && !cluster.IsReady(m.Node) || slices.ContainsFunc(m.Node.Spec.Taints, func(taint corev1.Taint) bool {
		return counts(taint) && !cluster.HasTaint(m.Initial.Spec.Taints, taint) && !cluster.HasTaint(o.expected().Node.Spec.Taints, taint)
	})
}

// followStart decides whether a node has finished starting, or has failed to.
func (o *observer) followStart(m *Member) {
	pods := o.cluster.PodsOn(m.Node.Name)
	m.Idle = !slices.ContainsFunc(pods, cluster.IsWorkloadPod)
	m.StartupTaints = slices.DeleteFunc(slices.Clone(m.Initial.Spec.Taints), func(taint corev1.Taint) bool { return o.lasts(taint, pods) })

	if o.worsened(m) {
		// Nothing that it still lacks says anything of its pool.
		m.setTaints(m.PermanentTaints())
		m.StartedAt, m.StartupTaints, m.schedulable = o.now, nil, true
		return
	}
	if cluster.IsOutOfService(m.Node) {
		return
	}
	m.schedulable = m.schedulable || cluster.IsReady(m.Node) && len(m.StartupTaints) == 0
	if m.schedulable && !o.awaitsMore(m) {
		m.StartedAt, m.StartupTaints = o.now, nil
		return
	}
	if m.Failed = m.Failed || o.overdue(m); m.Failed && len(m.StartupTaints) > 0 {
		m.StuckTaints = m.StartupTaints
	}
	m.Slow = m.Slow || !m.readyAt.IsZero() && o.now.Sub(m.readyAt) >= slowAfter && !m.unreadyToAutoscaler(o.expected().Node)
}

// lasts reports whether a taint is there to stay: its pool is known for it, or a
// workload that is on the node or pending was written with it in mind.
func (o *observer) lasts(taint corev1.Taint, pods []*corev1.Pod) bool {
	expected := o.expected()
	switch {
	case !counts(taint) || cluster.HasTaint(expected.Node.Spec.Taints, taint):
		return true
	case cluster.IsTransientTaint(taint) || cluster.HasTaint(expected.StartupTaints, taint):
		return false
	}
	return o.demand().tolerated.Has(taint.Key) || demandOf(pods).tolerated.Has(taint.Key)
}

// awaitsMore reports whether a node that takes pods has yet to get all that its
// pool promises. Only the labels that are asked for count, since a computed
// template has some that many clusters never set.
func (o *observer) awaitsMore(m *Member) bool {
	expected := o.expected().Node
	for key := range expected.Labels {
		if _, has := m.Initial.Labels[key]; !has && o.demand().selects(key) {
			return true
		}
	}
	return len(cluster.MissingDevices(m.Initial, expected)) > 0 || !o.overdue(m) && slices.ContainsFunc(o.drivers(), func(driver string) bool {
		return !slices.Contains(o.cluster.CSIDrivers(m.Node.Name), driver)
	})
}

// unreadyToAutoscaler reports whether the autoscaler alone would go on waiting for
// the node, as it does for a taint that it knows to pass, and for a GPU
// (FilterOutNodesWithStartupTaints, FilterOutNodesWithUnreadyResources).
func (m *Member) unreadyToAutoscaler(expected *corev1.Node) bool {
	return slices.ContainsFunc(m.StartupTaints, cluster.IsTransientTaint) || slices.ContainsFunc(cluster.MissingDevices(m.Initial, expected), cluster.IsGPU)
}

// age is how long ago the node registered.
func (o *observer) age(node *corev1.Node) time.Duration {
	return o.now.Sub(node.CreationTimestamp.Time)
}

// counts leaves out the taints that keep no pod away, and those of a node that is Leaving.
func counts(taint corev1.Taint) bool {
	return cluster.BlocksScheduling(taint) && taint.Key != corev1.TaintNodeUnschedulable && taint.Key != cluster.DeletionTaint
}
