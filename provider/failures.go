package provider

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// launchPatience is how long the cloud may retry where no other pool can serve.
	launchPatience = time.Minute
	// autoscalerBackoff is how long, at least, the autoscaler avoids a pool that failed.
	autoscalerBackoff = 5 * time.Minute
	// sizeTolerance lets machines of one nominal size stand in for each other.
	sizeTolerance = 0.9
)

// reportsFailures decides whether the autoscaler hears of a pool's failed
// launches. It answers by cancelling them and avoiding the pool for minutes,
// which helps only if it has somewhere else to go.
//
// Nor does it count a failed instance towards the target. So a gap that cannot
// be cancelled must pass for plain placeholders, or it would try to correct the
// pool's size at the start of every loop, and do nothing else.
func (s *Server) reportsFailures(p *pool.Pool, now time.Time) bool {
	if p.FailingSince.IsZero() || p.Uncancellable {
		return false
	}
	return now.Sub(p.FailingSince) >= launchPatience || s.hasStandIn(p, now)
}

func (s *Server) hasStandIn(p *pool.Pool, now time.Time) bool {
	wanted, err := s.templates.Node(p)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(s.pools.Snapshot().Pools(), func(other *pool.Pool) bool {
		if other.ID == p.ID || other.Target >= other.Max || now.Sub(other.FailedAt) < autoscalerBackoff {
			return false
		}
		offered, err := s.templates.Node(other)
		return err == nil && standsIn(offered, wanted)
	})
}

// standsIn reports whether pods that were meant for one node are likely to run
// on another. The provider is never told which pods those are.
func standsIn(offered, wanted *corev1.Node) bool {
	for _, label := range []string{corev1.LabelOSStable, corev1.LabelArchStable} {
		if offered.Labels[label] != wanted.Labels[label] {
			return false
		}
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		has, needed := offered.Status.Capacity[name], wanted.Status.Capacity[name]
		if has.AsApproximateFloat64() < sizeTolerance*needed.AsApproximateFloat64() {
			return false
		}
	}
	return len(cluster.MissingDevices(offered, wanted)) == 0 &&
		!slices.ContainsFunc(offered.Spec.Taints, func(taint corev1.Taint) bool { return repelsBeyond(taint, wanted.Spec.Taints) })
}

// repelsBeyond reports whether a taint keeps out pods that tolerate the expected ones.
func repelsBeyond(taint corev1.Taint, expected []corev1.Taint) bool {
	return cluster.Repels(taint) && !slices.ContainsFunc(expected, func(other corev1.Taint) bool {
		return taint.MatchTaint(&other) && taint.Value == other.Value
	})
}
