package state

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Pause is the switch that pauses nodeweir: the guard allows every scale-up, and no node is
// replaced. It is on for as long as its ConfigMap exists, so kubectl is enough to set it.
type Pause struct {
	configMaps typedcorev1.ConfigMapInterface
	namespace  string
	on         atomic.Bool
}

// NewPause returns the switch of the nodeweir in a namespace.
func NewPause(client kubernetes.Interface, namespace string) *Pause {
	return &Pause{configMaps: client.CoreV1().ConfigMaps(namespace), namespace: namespace}
}

// Set turns the switch on or off. It is no error if it already was.
func (p *Pause) Set(ctx context.Context, on bool) error {
	if !on {
		if err := p.configMaps.Delete(ctx, PauseName, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			return p.wrap(err)
		}
		return nil
	}
	_, err := p.configMaps.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: objectMeta(PauseName),
		Data:       map[string]string{"note": "nodeweir is paused while this exists. Delete it, or run: nodeweir resume"},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return p.wrap(err)
}

// Refresh reads the switch. After an error, Paused keeps its last answer.
func (p *Pause) Refresh(ctx context.Context) error {
	_, err := p.configMaps.Get(ctx, PauseName, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return p.wrap(err)
	}
	p.on.Store(err == nil)
	return nil
}

// Paused answers from memory, as of the last Refresh.
func (p *Pause) Paused() bool { return p.on.Load() }

func (p *Pause) wrap(err error) error { return wrap(p.namespace, PauseName, err) }
