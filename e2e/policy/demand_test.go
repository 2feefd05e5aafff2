package policy

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/demand"
)

func TestAnOldNodeHidesALargerType(t *testing.T) {
	onBothClouds(t, testenv.Pool{Spec: sim.Spec{Size: 1}}, func(_ *testing.T, f fixture) {
		f.Cloud.Fleet().Update(poolName, func(group *sim.Group) {
			group.Spec.CPUs = 8
			group.Version++
		})
		f.growsOnlyForDemand(testenv.Workload{Name: "large", CPU: "6"}, "has an older launch configuration")
	})
}

func TestAPassingTaintHidesAPool(t *testing.T) {
	onBothClouds(t, testenv.Pool{Spec: sim.Spec{Size: 2}}, func(t *testing.T, f fixture) {
		f.AwaitSavedTemplate(poolName)
		for _, node := range f.Nodes(poolName) {
			const notice = `{"spec": {"taints": [{"key": "example.com/spot-notice", "effect": "NoSchedule"}]}}`
			_, err := f.Client.CoreV1().Nodes().Patch(t.Context(), node.Name, types.MergePatchType, []byte(notice), metav1.PatchOptions{})
			f.Must(err)
		}
		f.growsOnlyForDemand(testenv.Workload{Name: "web", CPU: "500m"}, "has gained the taint example.com/spot-notice")
	})
}

// growsOnlyForDemand shows that the autoscaler alone leaves a workload pending, and that a
// raised minimum then gets it one node.
func (f fixture) growsOnlyForDemand(workload testenv.Workload, cause string) {
	f.t.Helper()
	enforcing := f.baseConfig
	f.baseConfig = strings.Replace(enforcing, `"enforce"`, `"observe"`, 1)
	f.restrictPermissions()
	f.restartWith("")
	f.Deploy(workload)
	f.StartAutoscaler()
	f.Await("the autoscaler to find no pool", func() bool {
		events, err := f.Client.CoreV1().Events(testenv.Namespace).List(f.t.Context(), metav1.ListOptions{FieldSelector: "reason=NotTriggerScaleUp"})
		return err == nil && len(events.Items) > 0
	})
	time.Sleep(2 * demand.SyncEvery)
	if f.AwaitLoops(2); f.Added() > 0 {
		f.t.Fatalf("%d nodes were added in observe mode", f.Added())
	}

	f.baseConfig = enforcing
	f.restartWith("")
	f.AwaitRunning(workload.Name)
	f.awaitEvent(demand.MinimumRaised, "for ReplicaSet default/"+workload.Name)
	f.awaitEvent(demand.MinimumRaised, cause)
	time.Sleep(demand.SyncEvery)
	if f.AwaitLoops(2); f.Added() != 1 {
		f.t.Errorf("added %d nodes, want 1", f.Added())
	}
	groups, err := f.Provider().NodeGroups(f.t.Context(), &externalgrpc.NodeGroupsRequest{})
	f.Must(err)
	for _, group := range groups.GetNodeGroups() {
		if group.GetId() == f.ID(poolName) && group.GetMinSize() != 0 {
			f.t.Errorf("the minimum is still %d", group.GetMinSize())
		}
	}
	if bypassed := f.Metric("nodeweir_guard_bypassed_total"); bypassed > 0 {
		f.t.Errorf("%d increases were reported as bypassing the guard", bypassed)
	}
}
