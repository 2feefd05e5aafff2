package scenario

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/util/retry"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/volumes"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
)

// These scenarios make the autoscaler's calls themselves. A running autoscaler sends such pods
// only by chance, or with features that the test environment lacks.

var emptyNode = testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1}}

func TestStuckScheduler(t *testing.T) {
	const maxHold = 6 * time.Second
	setup := defaultVariant(t).setup(emptyNode)
	setup.Guard.MaxHold = maxHold
	env := testenv.Start(t, setup)
	defer env.SchedulerAPI.Stall(testenv.Bindings)()

	// Their requests differ, because otherwise each pod would inherit the previous one's hold.
	for _, c := range []struct {
		testenv.Workload
		recreated bool
	}{
		{testenv.Workload{Name: "steady", CPU: "100m"}, false},
		{testenv.Workload{Name: "renamed", CPU: "200m"}, true},
		{testenv.Workload{Name: "same-name", CPU: "300m", StorageClass: volumes.Immediate}, true},
	} {
		created := time.Now()
		env.Create(c.Workload)
		if c.StorageClass != "" {
			env.BindVolume(c.Name, workers)
		}
		env.Await(c.Name+" to be allowed a node", func() bool {
			if c.recreated {
				recreate(env, c.Name)
			}
			pod := markUnschedulable(t, env, c.Name)
			time.Sleep(maxHold / 6)
			return env.Propose(workers, 1, pod)
		})
		if held := time.Since(created); held < maxHold {
			t.Errorf("%s fits a node, yet was allowed a new one after only %v", c.Name, held)
		}
		env.Undeploy(c.Name)
	}
}

func recreate(env *testenv.Environment, workload string) {
	old := env.Pods(workload)[0].UID
	env.DeletePods(workload)
	env.Await("the pod's successor", func() bool {
		pods := env.Pods(workload)
		return len(pods) == 1 && pods[0].UID != old
	})
}

// markUnschedulable leaves a workload's pod as a scheduler does that has failed to place it.
func markUnschedulable(t *testing.T, env *testenv.Environment, workload string) *corev1.Pod {
	t.Helper()
	const patch = `{"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}`
	pod, err := env.Client.CoreV1().Pods(testenv.Namespace).Patch(t.Context(), env.Pods(workload)[0].Name,
		types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	env.Must(err)
	return pod
}

func TestLaggingInformers(t *testing.T) {
	t.Parallel()
	for name, stalled := range map[string]testenv.RequestMatcher{"watches": testenv.Watches, "everything": testenv.AllRequests} {
		t.Run(name, func(t *testing.T) {
			env := defaultVariant(t).start(t, emptyNode)
			defer env.NodeweirAPI.Stall(stalled)()
			// As far as nodeweir can see, the node is empty and neither pod exists.
			env.Deploy(onePodPerNode("web", 2))
			env.StartAutoscaler()
			awaitSteadyState(env)
			wantAdded(t, guardedAWS.Variant, env, 1)
			if vetoes := env.Verdicts("veto"); vetoes > 0 {
				t.Errorf("%d vetoes from informers that lag", vetoes)
			}
		})
	}
}

func TestDraining(t *testing.T) {
	env := defaultVariant(t).start(t, emptyNode)
	env.Deploy(onePodPerNode("web", 1))
	env.AwaitRunning()
	copied := env.Pods("web")[0].DeepCopy()
	copied.Spec.NodeName = ""
	stale := copied.DeepCopy()
	stale.Status = corev1.PodStatus{Phase: corev1.PodPending}
	env.Await("a veto for the pod as it was before it got a node that is staying", func() bool { return !env.Propose(workers, 1, stale) })

	env.Must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node := env.Nodes(workers)[0]
		node.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}}
		_, err := env.Client.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
		return err
	}))
	env.Await("nodeweir to see the taint", func() bool {
		current, err := report.Load(t.Context(), env.Client, metav1.NamespaceSystem)
		return err == nil && slices.ContainsFunc(current.Pools, func(p status.Pool) bool {
			return p.Name == workers && len(p.Instances) == 1 && p.Instances[0].Phase == string(lifecycle.Leaving)
		})
	})
	if !env.Propose(workers, 1, copied) {
		t.Error("the copy of a pod on a draining node was refused a node")
	}
	if !env.Propose(workers, 1, stale) {
		t.Error("a pod that has just been bound to a draining node was refused a node")
	}
}

func TestSynthetic(t *testing.T) {
	env := defaultVariant(t).start(t, testenv.Pool{Spec: sim.Spec{Name: workers, Size: 1, Max: 20}})
	unlisted := func(annotations map[string]string) []*corev1.Pod {
		var pods []*corev1.Pod
		for i := range 3 {
			name := fmt.Sprint("unlisted-", i)
			meta := metav1.ObjectMeta{Namespace: testenv.Namespace, Name: name, UID: uuid.NewUUID(), ResourceVersion: "1", Annotations: annotations}
			pods = append(pods, &corev1.Pod{ObjectMeta: meta, Spec: onePodPerNode(name, 1).Template().Spec})
		}
		return pods
	}
	if env.Propose(workers, 3, unlisted(nil)...) {
		t.Error("ordinary pods that do not exist were allowed nodes")
	}

	for kind, annotations := range map[string]map[string]string{
		"proactive":           {"podtype": "fakepod"},
		"capacity buffer":     {"podType": "capacityBufferFakePod"},
		"ProvisioningRequest": {"autoscaling.x-k8s.io/consume-provisioning-request": "training"},
	} {
		before := env.Added()
		if !env.Propose(workers, 3, unlisted(annotations)...) {
			t.Errorf("%s pods were refused nodes", kind)
		}
		env.Increase(workers, 3)
		if added := env.Added() - before; added != 3 {
			t.Errorf("%s pods got %d of 3 nodes", kind, added)
		}
	}
}
