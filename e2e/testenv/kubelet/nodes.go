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

// member is a machine that has joined.
type member struct {
	// finished is its Node once nothing is late.
	finished                        *corev1.Node
	since                           time.Time
	tainted, unlabelled, deviceless bool
}

func (k *Kubelets) syncNodes(ctx context.Context) error {
	machines, err := k.machines(ctx)
	if err != nil {
		return err
	}
	gone := maps.Clone(k.joined)
	for _, machine := range machines {
		delete(gone, machine.Name)
		behaviour := k.behaviour(machine.Group)
		if member, joined := k.joined[machine.Name]; joined {
			err = errors.Join(err, k.finish(ctx, member, behaviour))
		} else if time.Since(machine.Launched) >= behaviour.Boot {
			err = errors.Join(err, k.join(ctx, machine, behaviour))
		}
	}
	for name := range gone {
		err = errors.Join(err, k.leave(ctx, name))
	}
	return err
}

// longAgo is the age past which a machine was part of the scene rather than
// launched in it, so that its Node is made as old as it is.
const longAgo = 30 * time.Minute

func (k *Kubelets) join(ctx context.Context, machine Instance, behaviour Behaviour) error {
	member := &member{finished: finished(machine, behaviour), since: time.Now()}
	if time.Since(machine.Launched) > longAgo {
		member.since = machine.Launched
	}
	age := time.Since(member.since)
	member.tainted, member.unlabelled, member.deviceless = age < behaviour.Tainted, age < behaviour.LabelLate, age < behaviour.DeviceLate

	node := member.finished.DeepCopy()
	node.Status.Conditions = []corev1.NodeCondition{{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.NewTime(member.since),
	}}
	if member.tainted {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: StartupTaint, Effect: corev1.TaintEffectNoSchedule})
	}
	if member.unlabelled {
		delete(node.Labels, Label)
	}
	if member.deviceless {
		delete(node.Status.Capacity, Device)
		delete(node.Status.Allocatable, Device)
	}

	// The limit comes first, so that no pod is placed without it.
	if err := k.installDriver(ctx, node.Name, behaviour.AttachLimit); err != nil {
		return err
	}
	if err := k.plane.CreateNodeAt(ctx, node, member.since); err != nil {
		return err
	}
	k.joined[machine.Name] = member
	return nil
}

// finished is a machine's Node once nothing is late.
func finished(machine Instance, behaviour Behaviour) *corev1.Node {
	node := machine.Node()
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

// finish gives a Node one of the things it lacks, if that is due.
func (k *Kubelets) finish(ctx context.Context, member *member, behaviour Behaviour) error {
	age := time.Since(member.since)
	lift, advertise := member.tainted && age >= behaviour.Tainted, member.deviceless && age >= behaviour.DeviceLate
	label := member.unlabelled && age >= behaviour.LabelLate
	if !lift && !label && !advertise {
		return nil
	}
	nodes := k.plane.Client.CoreV1().Nodes()
	node, err := nodes.Get(ctx, member.finished.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if lift {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isStartupTaint)
		_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		member.tainted = err != nil
		return err
	}
	if label {
		maps.Copy(node.Labels, member.finished.Labels)
		_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		member.unlabelled = err != nil
		return err
	}
	node.Status.Capacity, node.Status.Allocatable = member.finished.Status.Capacity, member.finished.Status.Allocatable
	_, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
	member.deviceless = err != nil
	return err
}

func (k *Kubelets) leave(ctx context.Context, machine string) error {
	name, client := k.joined[machine].finished.Name, k.plane.Client
	err := errors.Join(
		ignoreNotFound(client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{})),
		ignoreNotFound(client.StorageV1().CSINodes().Delete(ctx, name, metav1.DeleteOptions{})),
	)
	if err == nil {
		delete(k.joined, machine)
	}
	return err
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
