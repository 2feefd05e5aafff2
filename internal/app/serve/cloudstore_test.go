package serve

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/policy"
)

func TestTheCloudStoreSharesItsConfigMapWithTheRemovals(t *testing.T) {
	client, ctx := fake.NewClientset(), t.Context()
	store, removals := cloudStore{client.CoreV1().ConfigMaps("ns")}, newRemovalStorage(client, "ns")
	const key, text = "scale-in-protection", `{"a":1}`
	if got, err := store.Load(ctx, key); err != nil || got != "" {
		t.Fatalf("with no ConfigMap, got %v, %v", got, err)
	}

	saveErr := store.Update(ctx, key, func(string) string { return text })
	_, loadErr := removals.Load(ctx)
	if err := errors.Join(saveErr, loadErr, removals.Save(ctx, policy.Removals{"workers": {UnderWay: true}})); err != nil {
		t.Fatal(err)
	}
	if got, err := store.Load(ctx, key); err != nil || got != text {
		t.Fatalf("after the removals were saved, got %v, %v", got, err)
	}

	if stored, err := store.configMaps.Get(ctx, state.RemovalsName, metav1.GetOptions{}); err != nil || stored.Annotations["nodeweir.io/scale-in-protection"] != text {
		t.Fatalf("stored %v, %v", stored, err)
	}

	if err := store.Update(ctx, key, func(string) string { return "" }); err != nil {
		t.Fatal(err)
	}
	if saved, err := removals.Load(ctx); err != nil || !saved["workers"].UnderWay {
		t.Errorf("after the text was removed, the removals are %v, %v", saved, err)
	}
	if stored, err := store.configMaps.Get(ctx, state.RemovalsName, metav1.GetOptions{}); err != nil || len(stored.Annotations) > 0 {
		t.Errorf("left %v, %v", stored, err)
	}
}
