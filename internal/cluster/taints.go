package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// DeletionCandidateTaint is what the autoscaler puts on a node that it finds unneeded.
const DeletionCandidateTaint = "DeletionCandidateOfClusterAutoscaler"

// DeletionTaint is what the autoscaler puts on a node before it drains it.
const DeletionTaint = "ToBeDeletedByClusterAutoscaler"

// ConsolidationTaint is on the nodes that nodeweir expects to drain to save money. Its
// effect is PreferNoSchedule, so that no pod lands there only to be evicted.
const ConsolidationTaint = "nodeweir.io/consolidating"

// IsTransientTaint reports whether a taint's key marks it as temporary, so that it says nothing
// about the node's pool. Such a taint mirrors a node condition or a scale-down, or has one of the
// prefixes for temporary taints (cluster-autoscaler, utils/taints/taints.go, StartupTaintPrefix
// and StatusTaintPrefix).
func IsTransientTaint(taint corev1.Taint) bool {
	// These are listed by name, because operators put permanent taints of their own under
	// node.kubernetes.io.
	switch taint.Key {
	case corev1.TaintNodeNotReady, corev1.TaintNodeUnschedulable, corev1.TaintNodeNetworkUnavailable, DeletionTaint, DeletionCandidateTaint, ConsolidationTaint:
		return true
	}
	domain, _, _ := strings.Cut(taint.Key, "/")
	return IsUnhealthyTaint(taint) || domain == "node.cloudprovider.kubernetes.io" || strings.HasSuffix(domain, "-taint.cluster-autoscaler.kubernetes.io")
}

// IsUnhealthyTaint reports whether a taint mirrors a condition that a healthy node never
// has, even while it starts.
func IsUnhealthyTaint(taint corev1.Taint) bool {
	switch taint.Key {
	case corev1.TaintNodeUnreachable, corev1.TaintNodeOutOfService,
		corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure:
		return true
	}
	return false
}

// BlocksScheduling reports whether a taint keeps out the pods that do not tolerate it.
func BlocksScheduling(taint corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule
}

// HasTaint reports whether one of the taints has the same key and effect.
func HasTaint(taints []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
}

// HasTaintKey reports whether the node has a taint with the key.
func HasTaintKey(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// HasExactTaint reports whether the node has the taint, with the same value.
func HasExactTaint(node *corev1.Node, taint corev1.Taint) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(has corev1.Taint) bool { return has.MatchTaint(&taint) && has.Value == taint.Value })
}
