package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
)

// sizeTolerance is how far off a template's size may be: real nodes differ a little too.
const sizeTolerance = 0.02

// templateDrift compares each template with the pool's started nodes. It reports
// only what holds for all of them, so that one odd node makes no finding.
func templateDrift(s *snapshot) ([]Finding, error) {
	if err := cmp.Or(s.poolsAndNodesErr(), s.pods.err); err != nil {
		return nil, err
	}
	selected := s.selectedLabels()
	var findings []Finding
	for _, pool := range s.status.Pools {
		nodes := s.startedNodes(pool)
		if len(nodes) == 0 {
			continue
		}
		differences := slices.Concat(s.sizeDrift(pool.Template, nodes), labelDrift(pool, nodes, selected), s.taintDrift(pool.Template, nodes))
		if len(differences) > 0 {
			findings = append(findings, Finding{
				Severity: Wastes, Object: "pool " + pool.Name,
				Problem: fmt.Sprintf("its template differs from its %s: %s", phrase.Count(len(nodes), "started node"), strings.Join(differences, "; ")),
				Effect:  "from zero, the pool grows for pods that will not fit it, or stays empty for pods that would",
				Fix:     "correct the pool's template in nodeweir's config or the group's tags; nodeweir template " + phrase.ShellWord(pool.Name) + " shows the result",
			})
		}
	}
	return findings, nil
}

// startedNodes returns the nodes that the pool's next node should resemble once it has started.
func (s *snapshot) startedNodes(pool status.Pool) []*corev1.Node {
	// A preview that could not watch the cluster has learned nothing from the nodes. An installed nodeweir
	// would have, so differences in the preview's template are not reported.
	if pool.Template == nil || s.status.Server == nil && !pool.Learned() {
		return nil
	}
	var nodes []*corev1.Node
	for _, m := range s.members[pool.ID] {
		sameType := cmp.Or(m.Labels[corev1.LabelInstanceTypeStable], pool.Type) == pool.Type
		if sameType && !m.instance.Outdated && cluster.IsUsable(m.Node) && s.olderThan(m.Node, pool.WarmUp.Duration) {
			nodes = append(nodes, m.Node)
		}
	}
	return nodes
}

// sizeDrift accepts any amount in the template from a node's allocatable down to what is left after
// its static pods' requests, because learned templates have those requests subtracted.
func (s *snapshot) sizeDrift(template *corev1.Node, nodes []*corev1.Node) []string {
	static := make([]corev1.ResourceList, len(nodes))
	for i, node := range nodes {
		static[i] = cluster.StaticRequests(s.podsOn[node.Name])
	}
	var differences []string
	for _, name := range sets.List(sets.KeySet(template.Status.Allocatable).Union(sets.KeySet(nodes[0].Status.Allocatable))) {
		expected := template.Status.Allocatable[name]
		tooLarge, tooSmall := true, true
		for i, node := range nodes {
			offered, taken := node.Status.Allocatable[name], static[i][name]
			tooLarge = tooLarge && expected.AsApproximateFloat64() > offered.AsApproximateFloat64()*(1+sizeTolerance)
			tooSmall = tooSmall && expected.AsApproximateFloat64() < (offered.AsApproximateFloat64()-taken.AsApproximateFloat64())*(1-sizeTolerance)
		}
		if tooLarge || tooSmall {
			differences = append(differences, fmt.Sprintf("%s is %s in the template and %s on the nodes",
				name, phrase.Amount(name, expected), phrase.Amount(name, nodes[0].Status.Allocatable[name])))
		}
	}
	return differences
}

// selectedLabels are the node labels that some pod selects by. A difference in
// any other label cannot affect a scale-up.
func (s *snapshot) selectedLabels() sets.Set[string] {
	keys := sets.New[string]()
	for _, p := range s.pods.items {
		if !p.finished() {
			keys.Insert(cluster.SelectedLabelKeys(p.Pod)...)
		}
	}
	return keys.Delete(corev1.LabelHostname)
}

func labelDrift(pool status.Pool, nodes []*corev1.Node, selected sets.Set[string]) []string {
	show := func(node *corev1.Node, key string) string {
		if value, has := node.Labels[key]; has {
			return fmt.Sprintf("%q", value)
		}
		return "absent"
	}
	var differences []string
	for _, key := range sets.List(sets.KeySet(pool.Template.Labels).Union(sets.KeySet(nodes[0].Labels))) {
		// The template of a pool in several zones can name only one.
		if !selected.Has(key) || len(pool.Zones) > 1 && cluster.IsZoneLabel(key) {
			continue
		}
		expected, actual := show(pool.Template, key), show(nodes[0], key)
		if expected != actual && !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return show(node, key) != actual }) {
			differences = append(differences, fmt.Sprintf("label %s, which pods select by, is %s in the template and %s on the nodes", key, expected, actual))
		}
	}
	return differences
}

func (s *snapshot) taintDrift(template *corev1.Node, nodes []*corev1.Node) []string {
	var differences []string
	for _, taint := range template.Spec.Taints {
		if blocksPods(taint) && !s.isStartupTaint(taint) && !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return cluster.HasExactTaint(node, taint) }) {
			differences = append(differences, fmt.Sprintf("taint %s is in the template and not on the nodes", taint.ToString()))
		}
	}
	// If no node runs a workload, an extra taint is one that was never removed, which stuckTaints reports.
	if !slices.ContainsFunc(nodes, s.runsWorkloads) {
		return differences
	}
	for _, taint := range nodes[0].Spec.Taints {
		if blocksPods(taint) && !cluster.HasExactTaint(template, taint) && !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return !cluster.HasExactTaint(node, taint) }) {
			differences = append(differences, fmt.Sprintf("taint %s is on the nodes and not in the template", taint.ToString()))
		}
	}
	return differences
}
