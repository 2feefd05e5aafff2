package policy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/state"
)

func (f fixture) preview(policy string, args ...string) string {
	f.t.Helper()
	file := filepath.Join(f.t.TempDir(), "nodeweir.yaml")
	f.Must(os.WriteFile(file, []byte(f.configWith(policy)), 0o600))
	return f.pools(append(args, "--config="+file)...)
}

func TestHeadroomIsPreviewedAndThenKept(t *testing.T) {
	// The schedule always applies, even on the day that summer time ends.
	const schedule = `schedules: [{start: "0 0 * * *", duration: 25h, timeZone: Europe/Berlin, min: 3}]`
	small := kubelet.Behaviour{Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000m")}}
	onBothClouds(t, testenv.Pool{Spec: sim.Spec{Size: 1}, Nodes: small}, func(t *testing.T, f fixture) {
		f.DeployDaemonSet(testenv.Workload{Name: "agent", CPU: "450m"})
		f.Deploy(testenv.Workload{Name: "web", CPU: "400m"})

		node := f.Nodes(poolName)[0]
		previewed := f.policyIn(f.preview("targetUtilization: 70%, maxNodeAge: 1h, removals: {minInterval: 5m}", "-o", "json"))
		if age := previewed.NextExpiry.At.Sub(node.CreationTimestamp.Time); previewed.Minimum != 2 || previewed.RemovalsBlocked != "" || age != 55*time.Minute {
			t.Errorf("previewed %+v, want a minimum of 2 and an expiry at 55 minutes", previewed)
		}
		if withoutCluster := f.preview("targetUtilization: 70%, "+schedule, "--no-cluster"); !strings.Contains(withoutCluster, `3             schedule "0 0 * * *"`) || !strings.Contains(withoutCluster, "without a cluster") {
			t.Errorf("with no cluster, want the schedule and a warning:\n%s", withoutCluster)
		}
		_, err := f.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(t.Context(), state.RemovalsName, metav1.GetOptions{})
		if f.Added() > 0 || !apierrors.IsNotFound(err) || f.Nodes(poolName)[0].ResourceVersion != node.ResourceVersion {
			t.Fatal("a preview changed something")
		}

		f.restartWith("targetUtilization: 70%")
		f.StartAutoscaler()
		f.Await("a second node", func() bool { return len(f.Nodes(poolName)) == 2 })
		restarted := time.Now()
		f.RestartNodeweir() // It measures again, with the empty node there.
		t.Log("\n" + f.awaitShown("2             targetUtilization 0.7 (cpu)", restarted))
		f.AwaitLoops(3)
		if f.Added() != 1 || len(f.Nodes(poolName)) != 2 || f.Metric("nodeweir_policy_minimum_nodes") != 2 {
			t.Errorf("added %d nodes and has %d, want 1 and 2", f.Added(), len(f.Nodes(poolName)))
		}
	})
}

func TestTheAutoscalersOwnScaleDownIsPaced(t *testing.T) {
	if autoscaler.Released() == "" {
		t.Skip("the embedded autoscaler never scales down: set CLUSTER_AUTOSCALER to a released binary")
	}
	const interval = 15 * time.Second
	onBothClouds(t, testenv.Pool{Spec: sim.Spec{Size: 3}}, func(t *testing.T, f fixture) {
		f.restartWith("removals: {minInterval: " + interval.String() + "}")
		f.StartAutoscaler()
		var marks []time.Time
		marked := map[string]bool{}
		f.Await("the empty nodes to go", func() bool {
			nodes := f.Nodes(poolName)
			for _, node := range nodes {
				if cluster.IsScalingDown(node) && !marked[node.Name] {
					marked[node.Name], marks = true, append(marks, time.Now())
				}
			}
			return len(nodes) == 0
		})
		for i := 1; i < 3; i++ {
			if gap := marks[i].Sub(marks[i-1]); gap < interval {
				t.Errorf("removal %d began %s after the last", i+1, gap)
			}
		}
		if f.Added() > 0 {
			t.Errorf("%d nodes were added again", f.Added())
		}
	})
}
