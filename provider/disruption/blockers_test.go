package disruption_test

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

func TestASystemPodBlocksUntilTheTimeThatItsBlockerGives(t *testing.T) {
	created := time.Date(2027, 1, 2, 3, 0, 0, 0, time.UTC)
	pod := clustertest.On("node", clustertest.Pod("coredns"))
	pod.Namespace, pod.CreationTimestamp = metav1.NamespaceSystem, metav1.NewTime(created)
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "coredns", Controller: new(true)}}
	for age, want := range map[time.Duration]bool{59 * time.Minute: true, 61 * time.Minute: false} {
		check, err := disruption.NewDrainCheck(nil, created.Add(age))
		if err != nil {
			t.Fatal(err)
		}
		blocker, blocks := check.Pod(t.Context(), pod)
		explained := strings.HasSuffix(blocker.Problem, "at 2027-01-02T04:00:00Z") && strings.Contains(blocker.Fix, "PodDisruptionBudget")
		if blocks != want || blocks && !explained {
			t.Errorf("at the age of %s: %t, %+v", age, blocks, blocker)
		}
	}
}
