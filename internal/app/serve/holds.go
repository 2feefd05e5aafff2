package serve

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/internal/state"
)

const (
	holdsAnnotation = "nodeweir.io/scale-in-protection"
	// holdsTimeout keeps an API server that hangs from holding up a listing or a cancellation.
	holdsTimeout = 2 * time.Second
)

// holdStore keeps the record of AWS scale-in protection in an annotation on the
// removals ConfigMap. Every installation may already write that, and every
// release keeps its annotations.
type holdStore struct {
	configMaps typedcorev1.ConfigMapInterface
}

func (s holdStore) Load(ctx context.Context) (aws.Holds, error) {
	ctx, cancel := context.WithTimeout(ctx, holdsTimeout)
	defer cancel()
	stored, err := s.configMaps.Get(ctx, state.RemovalsName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("ConfigMap %s: %w", state.RemovalsName, err)
	}
	return holdsIn(stored), nil
}

func (s holdStore) Update(ctx context.Context, change func(aws.Holds)) error {
	ctx, cancel := context.WithTimeout(ctx, holdsTimeout)
	defer cancel()
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, raced, func() error { return s.update(ctx, change) }); err != nil {
		return fmt.Errorf("ConfigMap %s: %w", state.RemovalsName, err)
	}
	return nil
}

func (s holdStore) update(ctx context.Context, change func(aws.Holds)) error {
	stored, err := s.configMaps.Get(ctx, state.RemovalsName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		meta := metav1.ObjectMeta{Name: state.RemovalsName, Labels: map[string]string{"app.kubernetes.io/managed-by": "nodeweir"}}
		stored, err = s.configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta}, metav1.CreateOptions{})
	}
	if err != nil {
		return err
	}
	holds := holdsIn(stored)
	change(holds)
	encoded, err := json.Marshal(holds)
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&stored.ObjectMeta, holdsAnnotation, string(encoded))
	if len(holds) == 0 {
		delete(stored.Annotations, holdsAnnotation)
	}
	_, err = s.configMaps.Update(ctx, stored, metav1.UpdateOptions{})
	return err
}

// holdsIn takes a damaged record for none: only what is known to be ours is lifted.
func holdsIn(stored *corev1.ConfigMap) aws.Holds {
	var holds aws.Holds
	if err := json.Unmarshal([]byte(stored.Annotations[holdsAnnotation]), &holds); err != nil || holds == nil {
		return aws.Holds{}
	}
	return holds
}
