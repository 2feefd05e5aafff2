package clustertest

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/component-helpers/storage/volume"
)

// Driver is the CSI driver of every volume that is made here.
const Driver = "disk.example.com"

// Resources reads pairs of a name and a quantity.
func Resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for i := 0; i+1 < len(pairs); i += 2 {
		list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}

func meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now()}
}

// Node is ready, in zone a, as large as an m5.large, and its name is its provider ID.
func Node(name string) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: meta("", name),
		Spec:       corev1.NodeSpec{ProviderID: name},
		Status: corev1.NodeStatus{
			Capacity:    Resources("cpu", "2", "memory", "7660Mi", "pods", "110"),
			Allocatable: Resources("cpu", "1930m", "memory", "6950Mi", "pods", "110"),
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	node.Labels = map[string]string{corev1.LabelHostname: name, corev1.LabelTopologyZone: "a"}
	return node
}

// Pod is pending, marked unschedulable, and requests pairs of a name and a quantity.
func Pod(name string, requests ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: meta(metav1.NamespaceDefault, name),
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "main", Image: "app", Resources: corev1.ResourceRequirements{Requests: Resources(requests...)},
		}}},
		Status: corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
		}}},
	}
}

// On binds the pod to a node, and returns it.
func On(node string, pod *corev1.Pod) *corev1.Pod {
	pod.Spec.NodeName = node
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning}
	return pod
}

// Mounting adds claims to the pod, and returns it.
func Mounting(pod *corev1.Pod, claims ...string) *corev1.Pod {
	for _, claim := range claims {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}})
	}
	return pod
}

// DaemonSet runs a pod with the requests on every node.
func DaemonSet(name string, requests ...string) *appsv1.DaemonSet {
	set := &appsv1.DaemonSet{ObjectMeta: meta(metav1.NamespaceDefault, name)}
	set.Spec.Template.Spec = Pod(name, requests...).Spec
	return set
}

// OwnedBy makes the pod one of a DaemonSet's, and returns it.
func OwnedBy(set *appsv1.DaemonSet, pod *corev1.Pod) *corev1.Pod {
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	return pod
}

// Class is a StorageClass that is named after its binding mode.
func Class(mode storagev1.VolumeBindingMode) *storagev1.StorageClass {
	return &storagev1.StorageClass{ObjectMeta: meta("", string(mode)), Provisioner: Driver, VolumeBindingMode: &mode}
}

// Claim is unbound, and of the Class with the mode.
func Claim(name string, mode storagev1.VolumeBindingMode) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: meta(metav1.NamespaceDefault, name),
		Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: new(string(mode))},
	}
}

// Bind binds the claim to a new volume in the zone, and returns the volume.
func Bind(claim *corev1.PersistentVolumeClaim, zone string) *corev1.PersistentVolume {
	claim.Spec.VolumeName = "pv-" + claim.Name
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnBindCompleted, "yes")
	return &corev1.PersistentVolume{ObjectMeta: meta("", claim.Spec.VolumeName), Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Driver, VolumeHandle: claim.Name}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}},
		}}}},
	}}
}

// CSINode lets a node attach a number of volumes.
func CSINode(node string, limit int32) *storagev1.CSINode {
	return &storagev1.CSINode{ObjectMeta: meta("", node), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{
		Name: Driver, NodeID: node, Allocatable: &storagev1.VolumeNodeResources{Count: &limit},
	}}}}
}
