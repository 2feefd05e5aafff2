package scheduling

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// ClaimState is where a PersistentVolumeClaim stands, as the scheduler sees it.
type ClaimState int

// The states of a claim.
const (
	// ClaimBound has its volume.
	ClaimBound ClaimState = iota
	// ClaimUnknown is absent, being deleted, or of a class that is absent.
	ClaimUnknown
	// ClaimUnboundImmediate gets a volume without regard to any node.
	ClaimUnboundImmediate
	// ClaimProvisioning is getting a volume for a node that takes pods and is staying.
	ClaimProvisioning
	// ClaimWaitsForConsumer gets a new volume once its pod has a node.
	ClaimWaitsForConsumer
	// ClaimWaitsForCapacity also waits for its pod to have a node, but needs a pre-provisioned
	// volume or limited CSI storage capacity, which Schedule does not subtract as it places pods.
	// A claim whose selected node is gone or unusable has this state too.
	ClaimWaitsForCapacity
)

// IsClaimBound reports whether the scheduler counts the claim as bound.
func IsClaimBound(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName != "" && metav1.HasAnnotation(claim.ObjectMeta, volume.AnnBindCompleted)
}

// ClaimStateOf says where a claim stands.
func (snap *Snapshot) ClaimStateOf(namespace, name string) ClaimState {
	claim, err := snap.factory.Core().V1().PersistentVolumeClaims().Lister().PersistentVolumeClaims(namespace).Get(name)
	if err != nil || claim.DeletionTimestamp != nil {
		return ClaimUnknown
	}
	if IsClaimBound(claim) {
		return ClaimBound
	}
	className := volume.GetPersistentVolumeClaimClass(claim)
	if className == "" || claim.Spec.VolumeName != "" {
		return ClaimUnboundImmediate
	}
	class, err := snap.factory.Storage().V1().StorageClasses().Lister().Get(className)
	if err != nil {
		return ClaimUnknown
	}
	if ptr.Deref(class.VolumeBindingMode, storagev1.VolumeBindingImmediate) == storagev1.VolumeBindingImmediate {
		return ClaimUnboundImmediate
	}
	if selected, chosen := claim.Annotations[volume.AnnSelectedNode]; chosen {
		if n, found := snap.Node(selected); found && n.usable {
			return ClaimProvisioning
		}
		return ClaimWaitsForCapacity
	}
	driver, err := snap.factory.Storage().V1().CSIDrivers().Lister().Get(class.Provisioner)
	if class.Provisioner == volume.NotSupportedProvisioner || err == nil && ptr.Deref(driver.Spec.StorageCapacity, false) {
		return ClaimWaitsForCapacity
	}
	return ClaimWaitsForConsumer
}
