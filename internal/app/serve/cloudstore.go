package serve

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/nodeweir/nodeweir/internal/state"
)

const (
	cloudStorePrefix = "nodeweir.io/"
	// cloudStoreTimeout keeps an API server that hangs from delaying a listing or a cancellation.
	cloudStoreTimeout = 2 * time.Second
)

// cloudStore is a cloud.Store that keeps each text in an annotation on the
// removals ConfigMap. Every installation has the right to write that ConfigMap,
// and every release preserves its annotations.
type cloudStore struct {
	configMaps typedcorev1.ConfigMapInterface
}

func (s cloudStore) Load(ctx context.Context, key string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, cloudStoreTimeout)
	defer cancel()
	stored, err := s.configMaps.Get(ctx, state.RemovalsName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("ConfigMap %s: %w", state.RemovalsName, err)
	}
	return stored.Annotations[cloudStorePrefix+key], nil
}

func (s cloudStore) Update(ctx context.Context, key string, change func(string) string) error {
	ctx, cancel := context.WithTimeout(ctx, cloudStoreTimeout)
	defer cancel()
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, raced, func() error { return s.update(ctx, cloudStorePrefix+key, change) }); err != nil {
		return fmt.Errorf("ConfigMap %s: %w", state.RemovalsName, err)
	}
	return nil
}

func (s cloudStore) update(ctx context.Context, annotation string, change func(string) string) error {
	stored, err := s.configMaps.Get(ctx, state.RemovalsName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		meta := metav1.ObjectMeta{Name: state.RemovalsName, Labels: map[string]string{"app.kubernetes.io/managed-by": "nodeweir"}}
		stored, err = s.configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta}, metav1.CreateOptions{})
	}
	if err != nil {
		return err
	}
	if text := change(stored.Annotations[annotation]); text != "" {
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, annotation, text)
	} else {
		delete(stored.Annotations, annotation)
	}
	_, err = s.configMaps.Update(ctx, stored, metav1.UpdateOptions{})
	return err
}
