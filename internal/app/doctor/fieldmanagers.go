package doctor

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ownedFields is the part of a managed fields entry that matters here.
// A nil field is one that the manager does not own.
type ownedFields struct {
	Metadata struct {
		Annotations map[string]struct{} `json:"f:annotations"`
	} `json:"f:metadata"`
	Spec struct {
		Replicas *struct{} `json:"f:replicas"`
		Selector *struct{} `json:"f:selector"`
	} `json:"f:spec"`
}

// otherReplicaManagers are the field managers that set the target's replicas beside the HPA.
func (h *hpa) otherReplicaManagers() []string {
	var lastApplied struct{ Spec struct{ Replicas *int32 } }
	manifestHasReplicas := json.Unmarshal([]byte(h.target.meta.Annotations[corev1.LastAppliedConfigAnnotation]), &lastApplied) == nil &&
		lastApplied.Spec.Replicas != nil

	var managers []string
	for _, entry := range h.target.meta.ManagedFields {
		var owned ownedFields
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) != nil {
			continue
		}
		// A client-side apply sets the field again even after the HPA has taken it over.
		_, appliesManifest := owned.Metadata.Annotations["f:"+corev1.LastAppliedConfigAnnotation]
		if manifestHasReplicas && appliesManifest || owned.Spec.Replicas != nil && h.competesForReplicas(entry, owned) {
			managers = append(managers, entry.Manager)
		}
	}
	slices.Sort(managers)
	return slices.Compact(managers)
}

// competesForReplicas distinguishes a manager that competes for the replicas from one that owns
// them only because it created the target, before the HPA had to act.
func (h *hpa) competesForReplicas(entry metav1.ManagedFieldsEntry, owned ownedFields) bool {
	// The HPA takes the field whenever it scales, so any other owner has written since.
	scaled := h.Status.LastScaleTime != nil && !h.Status.LastScaleTime.Before(&h.target.meta.CreationTimestamp)
	switch {
	case entry.Subresource == "scale":
		// The HPA's own controller, such as KEDA, scales to and from zero by itself.
		return scaled && !h.isHPAController(entry.Manager) && metav1.GetControllerOfNoCopy(h) == nil
	case entry.Operation == metav1.ManagedFieldsOperationApply:
		return true
	}
	creator := owned.Spec.Selector != nil
	return scaled || !creator && entry.Time != nil && !entry.Time.Before(&h.CreationTimestamp)
}

// isHPAController recognizes the HPA controller by its writes to the HPA's status,
// whatever binary it is built into.
func (h *hpa) isHPAController(manager string) bool {
	return manager == "kube-controller-manager" || slices.ContainsFunc(h.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "status" && entry.Manager == manager
	})
}
