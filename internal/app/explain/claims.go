package explain

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// Claim is the state of one of the pod's PersistentVolumeClaims.
type Claim struct {
	Name string `json:"name"`
	// State follows the claim's name in a sentence.
	State string `json:"state"`
	// Blocks is set if no node, old or new, can take the pod until that changes.
	Blocks bool `json:"blocks"`
}

func explainClaim(snapshot *scheduling.Snapshot, c *cluster.Cluster, namespace, name string) Claim {
	claim, exists := c.Claim(namespace, name)
	if !exists {
		return Claim{name, "does not exist", true}
	}
	class := volume.GetPersistentVolumeClaimClass(claim)
	switch state := snapshot.ClaimStateOf(namespace, name); {
	case state == scheduling.ClaimBound:
		bound, _ := c.Volume(claim.Spec.VolumeName)
		return Claim{name, "is bound to volume " + claim.Spec.VolumeName + describeAffinity(bound), false}
	case claim.DeletionTimestamp != nil:
		return Claim{name, "is being deleted", true}
	case state == scheduling.ClaimUnknown:
		return Claim{name, fmt.Sprintf("asks for StorageClass %s, which does not exist", class), true}
	case state == scheduling.ClaimUnboundImmediate && claim.Spec.VolumeName != "":
		return Claim{name, "is not yet bound to volume " + claim.Spec.VolumeName, true}
	case state == scheduling.ClaimUnboundImmediate && class == "":
		return Claim{name, "has no StorageClass, and waits for a matching volume", true}
	case state == scheduling.ClaimUnboundImmediate:
		return Claim{name, fmt.Sprintf("waits for a volume of StorageClass %s, which binds before the pod has a node", class), true}
	case state == scheduling.ClaimProvisioning:
		return Claim{name, "is getting a volume for node " + claim.Annotations[volume.AnnSelectedNode], true}
	case state == scheduling.ClaimWaitsForCapacity:
		return Claim{name, fmt.Sprintf("gets a volume once the pod has a node where StorageClass %s has capacity", class), false}
	}
	return Claim{name, "gets a volume once the pod has a node", false}
}

// describeAffinity says where a volume can be mounted, unless that is anywhere.
func describeAffinity(v *corev1.PersistentVolume) string {
	if v == nil || v.Spec.NodeAffinity == nil || v.Spec.NodeAffinity.Required == nil {
		return ""
	}
	return ", which needs a node with " + describeTerms(v.Spec.NodeAffinity.Required)
}

func describeTerms(selector *corev1.NodeSelector) string {
	var terms []string
	for _, term := range selector.NodeSelectorTerms {
		var requirements []string
		for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			requirements = append(requirements, strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Key, strings.ToLower(string(r.Operator)), strings.Join(r.Values, ","))))
		}
		terms = append(terms, strings.Join(requirements, " and "))
	}
	return strings.Join(terms, ", or ")
}
