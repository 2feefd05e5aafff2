package provider

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// startupTime is how long the autoscaler, by default, takes an unready node for booting.
	startupTime = 15 * time.Minute
	// deletionTaint is put on a node by the autoscaler as it drains it.
	deletionTaint = "ToBeDeletedByClusterAutoscaler"
)

// isBooting reports whether the pool may have a node that is not ready yet. The
// autoscaler asks twice for each node, so the answer is kept for the loop.
func (s *Server) isBooting(p *pool.Pool) bool {
	s.bootingMu.Lock()
	defer s.bootingMu.Unlock()
	if known := s.booting[p.ID]; known.pool == p {
		return known.booting
	}
	template, err := s.templates.Node(p)
	if err != nil {
		template = &corev1.Node{}
	}
	now := time.Now()
	booting := slices.ContainsFunc(p.Instances, func(instance cloud.Instance) bool { return s.instanceBooting(instance, template, now) })
	s.booting[p.ID] = bootState{p, booting}
	return booting
}

// bootState is what isBooting found for one version of a pool.
type bootState struct {
	pool    *pool.Pool
	booting bool
}

func (s *Server) instanceBooting(instance cloud.Instance, template *corev1.Node, now time.Time) bool {
	if instance.State != cloud.Running {
		return instance.State == cloud.Ordered || instance.State == cloud.Starting
	}
	node, joined := s.node(instance.ID)
	return !joined || now.Sub(node.CreationTimestamp.Time) < startupTime && !started(node, template)
}

// started errs towards no: the autoscaler also takes a node for unready while
// it lacks its GPUs, or has a startup taint that only its flags name.
func started(node, template *corev1.Node) bool {
	ready := false
	for _, condition := range node.Status.Conditions {
		holds := condition.Status == corev1.ConditionTrue
		if holds && (condition.Type == corev1.NodeNetworkUnavailable || condition.Type == corev1.NodeDiskPressure) {
			return false
		}
		ready = ready || holds && condition.Type == corev1.NodeReady
	}
	return ready && !lacksDevice(node, template) &&
		!slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key != deletionTaint && taint.Key != corev1.TaintNodeUnschedulable && repelsBeyond(taint, template.Spec.Taints)
		})
}
