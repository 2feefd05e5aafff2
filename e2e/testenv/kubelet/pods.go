package kubelet

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

func (k *Kubelets) syncPods(ctx context.Context) error {
	nodes := sets.New[string]()
	for _, joined := range k.joined {
		nodes.Insert(joined.finalNode.Name)
	}
	pods, err := k.pods.List(labels.Everything())
	for _, pod := range pods {
		switch {
		case pod.Spec.NodeName == "":
		case pod.DeletionTimestamp != nil || !nodes.Has(pod.Spec.NodeName):
			err = errors.Join(err, k.remove(ctx, pod))
		case pod.Status.Phase == corev1.PodPending:
			err = errors.Join(err, k.run(ctx, pod.DeepCopy()))
		}
	}
	return err
}

func (k *Kubelets) run(ctx context.Context, pod *corev1.Pod) error {
	now := metav1.Now()
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
	pod.Status.Conditions = append(pod.Status.Conditions,
		corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: now})
	_, err := k.plane.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return ignoreNotFound(err)
}

func (k *Kubelets) remove(ctx context.Context, pod *corev1.Pod) error {
	options := metav1.NewDeleteOptions(0)
	// A StatefulSet may already have made another pod of this name.
	options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	return ignoreNotFound(k.plane.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options))
}
