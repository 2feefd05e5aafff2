package kubelet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/testenv/volumes"
)

// joinedNode is an instance whose Node exists.
type joinedNode struct {
	// finalNode is the Node once every delay has passed.
	finalNode                          *corev1.Node
	since                              time.Time
	tainted, labelHidden, deviceHidden bool
}

func (k *Kubelets) syncNodes(ctx context.Context) error {
	instances, err := k.instances(ctx)
	if err != nil {
		return err
	}
	gone := maps.Clone(k.joined)
	for _, instance := range instances {
		delete(gone, instance.Name)
		behaviour := k.behaviour(instance.Group)
		if joined, ok := k.joined[instance.Name]; ok {
			err = errors.Join(err, k.applyDueChange(ctx, joined, behaviour))
		} else if time.Since(instance.Launched) >= behaviour.Boot {
			err = errors.Join(err, k.register(ctx, instance, behaviour))
		}
	}
	for name := range gone {
		err = errors.Join(err, k.deregister(ctx, name))
	}
	return err
}

// preexistingAge tells a test's initial instances from those launched during it. The Node of an
// older instance is backdated to its launch.
const preexistingAge = 30 * time.Minute

func (k *Kubelets) register(ctx context.Context, instance Instance, behaviour Behaviour) error {
	joined := &joinedNode{finalNode: finalNode(instance, behaviour), since: time.Now()}
	if time.Since(instance.Launched) > preexistingAge {
		joined.since = instance.Launched
	}
	age := time.Since(joined.since)
	joined.tainted, joined.labelHidden, joined.deviceHidden = age < behaviour.Tainted, age < behaviour.LabelLate, age < behaviour.DeviceLate

	node := joined.finalNode.DeepCopy()
	node.Status.Conditions = []corev1.NodeCondition{{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.NewTime(joined.since),
	}}
	if joined.tainted {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: StartupTaint, Effect: corev1.TaintEffectNoSchedule})
	}
	if joined.labelHidden {
		delete(node.Labels, Label)
	}
	if joined.deviceHidden {
		delete(node.Status.Capacity, Device)
		delete(node.Status.Allocatable, Device)
	}

	// The limit comes first, so that no pod is placed without it.
	if err := k.installDriver(ctx, node.Name, behaviour.AttachLimit); err != nil {
		return err
	}
	if err := k.plane.CreateNodeAt(ctx, node, joined.since); err != nil {
		return err
	}
	k.joined[instance.Name] = joined
	return nil
}

// finalNode is an instance's Node once every delay has passed.
func finalNode(instance Instance, behaviour Behaviour) *corev1.Node {
	node := instance.Node()
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isStartupTaint)
	maps.Copy(node.Labels, behaviour.Labels)
	for name, quantity := range behaviour.Allocatable {
		node.Status.Allocatable[name] = quantity
		if _, has := node.Status.Capacity[name]; !has {
			node.Status.Capacity[name] = quantity
		}
	}
	return node
}

func isStartupTaint(taint corev1.Taint) bool { return taint.Key == StartupTaint }

func (k *Kubelets) installDriver(ctx context.Context, node string, limit int32) error {
	driver := storagev1.CSINodeDriver{Name: volumes.Driver, NodeID: node, TopologyKeys: []string{corev1.LabelTopologyZone}}
	if limit > 0 {
		driver.Allocatable = &storagev1.VolumeNodeResources{Count: &limit}
	}
	csiNode := &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{driver}},
	}
	if _, err := k.plane.Client.StorageV1().CSINodes().Create(ctx, csiNode, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// applyDueChange removes the startup taint, or adds the label or the device, if its delay has
// passed. It makes one change at a time.
func (k *Kubelets) applyDueChange(ctx context.Context, joined *joinedNode, behaviour Behaviour) error {
	age := time.Since(joined.since)
	untaint, advertise := joined.tainted && age >= behaviour.Tainted, joined.deviceHidden && age >= behaviour.DeviceLate
	label := joined.labelHidden && age >= behaviour.LabelLate
	if !untaint && !label && !advertise {
		return nil
	}
	nodes := k.plane.Client.CoreV1().Nodes()
	node, err := nodes.Get(ctx, joined.finalNode.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if untaint {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isStartupTaint)
		_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		joined.tainted = err != nil
		return err
	}
	if label {
		maps.Copy(node.Labels, joined.finalNode.Labels)
		_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		joined.labelHidden = err != nil
		return err
	}
	node.Status.Capacity, node.Status.Allocatable = joined.finalNode.Status.Capacity, joined.finalNode.Status.Allocatable
	_, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
	joined.deviceHidden = err != nil
	return err
}

func (k *Kubelets) deregister(ctx context.Context, instance string) error {
	name, client := k.joined[instance].finalNode.Name, k.plane.Client
	err := errors.Join(
		ignoreNotFound(client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{})),
		ignoreNotFound(client.StorageV1().CSINodes().Delete(ctx, name, metav1.DeleteOptions{})),
	)
	if err == nil {
		delete(k.joined, instance)
	}
	return err
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
