package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
)

// templateCandidateAge is how long a node is Ready before the autoscaler may copy it,
// with its taints, as its pool's template. See isNodeGoodTemplateCandidate in the
// autoscaler's processors/nodeinfosprovider.
const templateCandidateAge = time.Minute

// stuckTaints finds nodes that are kept idle by a taint that is not in their pool's template.
func stuckTaints(s *snapshot) ([]Finding, error) {
	if err := cmp.Or(s.poolsAndNodesErr(), s.pods.err); err != nil {
		return nil, err
	}
	var findings []Finding
	for _, pool := range s.status.Pools {
		var stuck, slow phrase.Grouping[string]
		for _, node := range s.members[pool.ID] {
			for _, taint := range s.unexpectedTaints(pool, node) {
				if s.olderThan(node.Node, pool.WarmUp.Duration) {
					stuck.Add(taint.ToString(), node.Name)
				} else if s.olderThan(node.Node, templateCandidateAge) && blocksPods(taint) && !s.isDeclaredStartupTaint(taint) {
					slow.Add(taint.Key, node.Name)
				}
			}
		}
		for taint, nodes := range stuck.All() {
			findings = append(findings, Finding{
				Severity: Wastes, Object: phrase.Named("node", nodes),
				Problem: fmt.Sprintf("taint %s is still on %s of pool %s after more than %s",
					taint, phrase.Count(len(nodes), "idle node"), pool.Name, phrase.Age(pool.WarmUp.Duration)),
				Effect: "the nodes are paid for and take no pod",
				Fix:    "fix whatever should remove the taint, usually a DaemonSet; if it is meant to stay, add it to the pool's template.taints",
			})
		}
		for key, nodes := range slow.All() {
			findings = append(findings, Finding{
				Severity: Warning, Object: phrase.Named("node", nodes),
				Problem: fmt.Sprintf("taint %s lasts over a minute on new nodes of pool %s, and the autoscaler does not know that it is a startup taint", key, pool.Name),
				Effect:  "meanwhile it may treat the taint as permanent, and buy the same nodes again from another pool",
				Fix:     "give the autoscaler --startup-taint=" + key,
			})
		}
	}
	return findings, nil
}

// unexpectedTaints returns the taints that an idle node should have lost, or never had.
func (s *snapshot) unexpectedTaints(pool status.Pool, node member) []corev1.Taint {
	if cluster.IsCordonedOrBeingRemoved(node.Node) || s.runsWorkloads(node.Node) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool {
		// A template learns the taints that its nodes are stuck with.
		stuck := cluster.HasTaint(node.instance.StuckTaints, taint)
		unexpected := blocksPods(taint) && pool.Template != nil && !node.instance.Outdated && (stuck || !cluster.HasExactTaint(pool.Template, taint))
		return !unexpected && !s.isStartupTaint(taint)
	})
}

// runsWorkloads reports whether the node runs more than its own DaemonSet and static pods.
func (s *snapshot) runsWorkloads(node *corev1.Node) bool {
	return slices.ContainsFunc(s.podsOn[node.Name], cluster.IsWorkloadPod)
}

// isStartupTaint reports whether the taint is a declared startup taint, or a
// well-known one of a cloud controller or of a network or storage agent.
func (s *snapshot) isStartupTaint(taint corev1.Taint) bool {
	return s.isDeclaredStartupTaint(taint) || taint.Key == "node.cloudprovider.kubernetes.io/uninitialized" || strings.HasSuffix(taint.Key, "/agent-not-ready")
}

// isDeclaredStartupTaint reports whether the autoscaler treats the taint as a startup taint.
func (s *snapshot) isDeclaredStartupTaint(taint corev1.Taint) bool {
	var given flags
	if len(s.autoscalers) > 0 {
		given = s.autoscalers[0].flags
	}
	prefixes := append([]string{"startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"}, given["startup-taint-prefix"]...)
	return slices.Contains(given["startup-taint"], taint.Key) || slices.Contains(given["ignore-taint"], taint.Key) ||
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
}

// blocksPods reports whether a taint keeps pods away for a reason other than the node's condition.
func blocksPods(taint corev1.Taint) bool {
	return cluster.BlocksScheduling(taint) && !cluster.IsTransientTaint(taint)
}
