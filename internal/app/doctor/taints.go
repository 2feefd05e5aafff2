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

// copiedAfter is how long a node is Ready before the autoscaler takes it, taints
// and all, for its pool's template.
const copiedAfter = time.Minute

// stuckTaints finds nodes that are kept idle by a taint that their pool does not promise.
func stuckTaints(s *survey) ([]Finding, error) {
	if err := cmp.Or(s.poolsAndNodesErr(), s.pods.err); err != nil {
		return nil, err
	}
	var findings []Finding
	for _, pool := range s.status.Pools {
		var stuck, slow phrase.Grouping[string]
		for _, node := range s.members[pool.ID] {
			for _, taint := range s.idlingTaints(pool, node) {
				if s.olderThan(node.Node, pool.WarmUp.Duration) {
					stuck.Add(taint.ToString(), node.Name)
				} else if s.olderThan(node.Node, copiedAfter) && repels(taint) && !s.autoscalerExpects(taint) {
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
				Fix:    "mend whatever should lift the taint, as a rule a DaemonSet; if it is meant to stay, add it to the pool's template.taints",
			})
		}
		for key, nodes := range slow.All() {
			findings = append(findings, Finding{
				Severity: Warning, Object: phrase.Named("node", nodes),
				Problem: fmt.Sprintf("taint %s lasts over a minute on new nodes of pool %s, and the autoscaler is not told that it will go", key, pool.Name),
				Effect:  "meanwhile it may take the taint for the pool's own, and buy the same nodes again from another pool",
				Fix:     "give the autoscaler --startup-taint=" + key,
			})
		}
	}
	return findings, nil
}

// idlingTaints are those of an idle node that it should have lost, or never had.
func (s *survey) idlingTaints(pool status.Pool, node member) []corev1.Taint {
	if cluster.IsOutOfService(node.Node) || s.working(node.Node) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool {
		// A template learns the taints that its nodes are stuck with.
		stuck := cluster.HasTaint(node.instance.StuckTaints, taint)
		unpromised := repels(taint) && pool.Template != nil && !node.instance.Outdated && (stuck || !cluster.HasExactTaint(pool.Template, taint))
		return !unpromised && !s.meantToClear(taint)
	})
}

// working reports whether the node runs more than its own DaemonSet and static pods.
func (s *survey) working(node *corev1.Node) bool {
	return slices.ContainsFunc(s.podsOn[node.Name], cluster.IsWorkloadPod)
}

// meantToClear also knows the startup taints of cloud controllers, and of network and storage agents.
func (s *survey) meantToClear(taint corev1.Taint) bool {
	return s.autoscalerExpects(taint) || taint.Key == "node.cloudprovider.kubernetes.io/uninitialized" || strings.HasSuffix(taint.Key, "/agent-not-ready")
}

// autoscalerExpects reports whether the autoscaler knows the taint for a startup taint.
func (s *survey) autoscalerExpects(taint corev1.Taint) bool {
	var given flags
	if len(s.autoscalers) > 0 {
		given = s.autoscalers[0].flags
	}
	prefixes := append([]string{"startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"}, given["startup-taint-prefix"]...)
	return slices.Contains(given["startup-taint"], taint.Key) || slices.Contains(given["ignore-taint"], taint.Key) ||
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
}

// repels reports whether a taint keeps pods away for a reason other than the node's condition.
func repels(taint corev1.Taint) bool {
	return cluster.BlocksScheduling(taint) && !cluster.IsTransientTaint(taint)
}
