package doctor

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

const (
	// firstCSIAware is the autoscaler's first minor release that turns on
	// csiAwareFlag and csiDriverGate by default.
	firstCSIAware = 37
	csiAwareFlag  = "enable-csi-node-aware-scheduling"
	csiDriverGate = "VolumeLimitScaling"

	// csiNodeLag is how long after its Node a kubelet may take to create its CSINode.
	csiNodeLag = time.Minute
)

func csiAwareness(s *snapshot) ([]Finding, error) {
	ca, release, err := s.autoscalerRelease()
	if err != nil {
		return nil, err
	}
	byDefault := release.Minor() >= firstCSIAware

	var withoutCSINode, requiredDrivers []Finding
	var nodesErr, driversErr error
	if ca.flags.enabled(csiAwareFlag, byDefault) {
		withoutCSINode, nodesErr = s.nodesWithoutCSINode(ca)
	}
	if gates := ca.featureGates(); ca.provider() == externalProvider && gates[unknownValue] == nil && gates.enabled(csiDriverGate, byDefault) {
		requiredDrivers, driversErr = s.requiredCSIDrivers(ca)
	}
	return append(withoutCSINode, requiredDrivers...), cmp.Or(nodesErr, driversErr)
}

// nodesWithoutCSINode finds the nodes that make every loop of the autoscaler fail, in
// PredicateSnapshot.SetClusterState (simulator/clustersnapshot/predicate).
func (s *snapshot) nodesWithoutCSINode(ca *component) ([]Finding, error) {
	if err := cmp.Or(s.nodes.err, s.csiNodes.err); err != nil {
		return nil, err
	}
	present := sets.New(s.csiNodes.items...)
	var names []string
	for _, node := range s.nodes.items {
		if !present.Has(node.Name) && s.olderThan(node, csiNodeLag) {
			names = append(names, node.Name)
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	return []Finding{{
		Severity: Blocks, Object: ca.workload.String(),
		Problem: "it needs a CSINode for every node, and there is none for " + phrase.Named("node", names),
		Effect:  "each of its loops fails, so no pool grows or shrinks",
		Fix:     "add --" + csiAwareFlag + "=false",
	}}, nil
}

// requiredCSIDrivers finds the drivers for which the scheduler's NodeVolumeLimits
// filter rejects a node without a CSINode. externalgrpc cannot send one with a template.
func (s *snapshot) requiredCSIDrivers(ca *component) ([]Finding, error) {
	var names []string
	for _, driver := range s.csiDrivers.items {
		if ptr.Deref(driver.Spec.PreventPodSchedulingIfMissing, false) {
			names = append(names, driver.Name)
		}
	}
	if len(names) == 0 {
		return nil, s.csiDrivers.err
	}
	return []Finding{{
		Severity: Blocks, Object: ca.workload.String(),
		Problem: "it honors preventPodSchedulingIfMissing on " + phrase.Named("CSIDriver", names) + ", and externalgrpc cannot say that a new node will have a driver",
		Effect:  "an empty pool never grows for a pod with such a volume; with --" + csiAwareFlag + "=false, no pool does",
		Fix:     "add --feature-gates=" + csiDriverGate + "=false",
	}}, nil
}
