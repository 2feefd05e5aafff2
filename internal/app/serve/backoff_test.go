package serve

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodeweir/nodeweir/provider/backoff"
	"github.com/nodeweir/nodeweir/provider/pool"
)

func TestAFailedReadDoesNotEndABackoff(t *testing.T) {
	client := fake.NewClientset(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: autoscalerStatusName},
		Data:       map[string]string{"status": "time: " + time.Now().UTC().String() + "\nnodeGroups: [{name: spot, scaleUp: {status: Backoff}}]"},
	})
	s := &server{client: client, namespace: "ns", backoffs: backoff.New(func() []*pool.Pool { return []*pool.Pool{{ID: "spot", Name: "spot"}} })}
	s.pod.Store(&corev1.Pod{})
	task := s.backoffTask()
	if err := task.run(t.Context()); err != nil || s.backoffs.Of("spot") == nil {
		t.Fatalf("the pool is not in backoff; error: %v", err)
	}

	outage := errors.New("outage")
	client.PrependReactor("get", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, outage })
	if err := task.run(t.Context()); !errors.Is(err, outage) || s.backoffs.Of("spot") == nil {
		t.Errorf("got backoff %v and error %v, want both", s.backoffs.Of("spot"), err)
	}
}
