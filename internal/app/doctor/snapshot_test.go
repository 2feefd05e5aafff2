package doctor

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/status"
)

func TestAnInstanceThatRegisteredTwiceIsItsNewestNode(t *testing.T) {
	node := func(name string, age time.Duration) *corev1.Node {
		meta := metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(time.Now().Add(-age))}
		return &corev1.Node{ObjectMeta: meta, Spec: corev1.NodeSpec{ProviderID: "i-1"}}
	}
	s := &snapshot{status: status.Status{Pools: []status.Pool{{ID: "web", Instances: []status.Instance{{ID: "i-1"}}}}}}
	s.nodes.items = []*corev1.Node{node("new", time.Minute), node("old", time.Hour)}
	s.indexNodes()
	if members := s.members["web"]; len(members) != 1 || members[0].Name != "new" {
		t.Errorf("got %v", members)
	}
}
