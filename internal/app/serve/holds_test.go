package serve

import (
	"errors"
	"reflect"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/policy"
)

func TestHoldsShareTheirConfigMapWithTheRemovals(t *testing.T) {
	client, ctx := fake.NewClientset(), t.Context()
	store, removals := holdStore{client.CoreV1().ConfigMaps("ns")}, newRemovalMemory(client, "ns")
	if holds, err := store.Load(ctx); err != nil || len(holds) > 0 {
		t.Fatalf("with no ConfigMap, got %v, %v", holds, err)
	}

	hold := aws.Hold{Region: "us-east-1", Group: "workers", InstanceIDs: []string{"i-1"}, Until: time.Unix(1800000000, 0).UTC()}
	saveErr := store.Update(ctx, func(holds aws.Holds) { holds["key"] = hold })
	_, loadErr := removals.Load(ctx)
	if err := errors.Join(saveErr, loadErr, removals.Save(ctx, policy.Removals{"workers": {UnderWay: true}})); err != nil {
		t.Fatal(err)
	}
	if holds, err := store.Load(ctx); err != nil || !reflect.DeepEqual(holds, aws.Holds{"key": hold}) {
		t.Fatalf("after the removals were saved, got %v, %v", holds, err)
	}

	if err := store.Update(ctx, func(holds aws.Holds) { clear(holds) }); err != nil {
		t.Fatal(err)
	}
	if ledger, err := removals.Load(ctx); err != nil || !ledger["workers"].UnderWay {
		t.Errorf("after the holds were cleared, the removals are %v, %v", ledger, err)
	}
	if stored, err := store.configMaps.Get(ctx, state.RemovalsName, metav1.GetOptions{}); err != nil || len(stored.Annotations) > 0 {
		t.Errorf("left %v, %v", stored, err)
	}
}
