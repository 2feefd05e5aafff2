// Package volumes fakes a CSI driver's provisioner. It makes volumes;
// the real volume binder binds them.
package volumes

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-helpers/storage/volume"

	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
)

const (
	// Driver is the name of the CSI driver.
	Driver = "disk.example.com"
	// Immediate is the class whose claims wait for a call to Provision, which
	// lets a scenario choose the moment.
	Immediate = "immediate"
	// FirstConsumer is the class whose claims are served once the scheduler has
	// picked a node.
	FirstConsumer = "first-consumer"
)

// Provisioner is a controlplane.Component that creates both classes and serves FirstConsumer.
func Provisioner(ctx context.Context, plane *controlplane.ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	for name, mode := range map[string]storagev1.VolumeBindingMode{
		Immediate:     storagev1.VolumeBindingImmediate,
		FirstConsumer: storagev1.VolumeBindingWaitForFirstConsumer,
	} {
		class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: Driver, VolumeBindingMode: &mode}
		if _, err := plane.Client.StorageV1().StorageClasses().Create(ctx, class, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
	}
	claims, nodes := factory.Core().V1().PersistentVolumeClaims().Lister(), factory.Core().V1().Nodes().Lister()
	round := func(ctx context.Context) {
		all, _ := claims.List(labels.Everything()) // A lister's List cannot fail.
		for _, claim := range all {
			if node, err := nodes.Get(claim.Annotations[volume.AnnSelectedNode]); err == nil && claim.Spec.VolumeName == "" {
				_ = Provision(ctx, plane.Client, claim, node.Labels[corev1.LabelTopologyZone]) // The next round tries again.
			}
		}
	}
	return func() { wait.UntilWithContext(ctx, round, 200*time.Millisecond) }, nil
}

// Provision makes a claim's volume in a zone, spelled as in a Node's label.
func Provision(ctx context.Context, client kubernetes.Interface, claim *corev1.PersistentVolumeClaim, zone string) error {
	name := "pvc-" + string(claim.UID)
	inZone := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}
	_, err := client.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{volume.AnnDynamicallyProvisioned: Driver}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName:       *claim.Spec.StorageClassName,
			AccessModes:            claim.Spec.AccessModes,
			Capacity:               claim.Spec.Resources.Requests,
			ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Driver, VolumeHandle: name}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}},
			}},
		},
	}, metav1.CreateOptions{})
	return err
}
