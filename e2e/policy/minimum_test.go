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

func (s stage) preview(policy string, args ...string) string {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), "nodeweir.yaml")
	s.Must(os.WriteFile(file, []byte(s.configWith(policy)), 0o600))
	return s.pools(append(args, "--config="+file)...)
}

func TestHeadroomIsPreviewedAndThenKept(t *testing.T) {
	const schedule = `schedules: [{start: "0 0 * * *", duration: 24h, timeZone: Europe/Berlin, min: 3}]`
	small := kubelet.Behaviour{Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000m")}}
	onBothClouds(t, testenv.Pool{Spec: sim.Spec{Size: 1}, Nodes: small}, func(t *testing.T, s stage) {
		s.DeployDaemonSet(testenv.Workload{Name: "agent", CPU: "450m"})
		s.Deploy(testenv.Workload{Name: "web", CPU: "400m"})

		node := s.Nodes(poolName)[0]
		previewed := s.policyIn(s.preview("targetUtilization: 70%, maxNodeAge: 1h, removals: {minInterval: 5m}", "-o", "json"))
		if age := previewed.NextExpiry.At.Sub(node.CreationTimestamp.Time); previewed.Minimum != 2 || previewed.RemovalsBlocked != "" || age != 55*time.Minute {
			t.Errorf("previewed %+v, want a minimum of 2 and an expiry at 55 minutes", previewed)
		}
		if blind := s.preview("targetUtilization: 70%, "+schedule, "--no-cluster"); !strings.Contains(blind, `3             schedule "0 0 * * *"`) || !strings.Contains(blind, "without a cluster") {
			t.Errorf("with no cluster, want the schedule and a warning:\n%s", blind)
		}
		_, err := s.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(t.Context(), state.RemovalsName, metav1.GetOptions{})
		if s.Added() > 0 || !apierrors.IsNotFound(err) || s.Nodes(poolName)[0].ResourceVersion != node.ResourceVersion {
			t.Fatal("a preview changed something")
		}

		s.restartWith("targetUtilization: 70%")
		s.autoscale()
		s.Await("a second node", func() bool { return len(s.Nodes(poolName)) == 2 })
		restarted := time.Now()
		s.RestartNodeweir() // It measures afresh, with the empty node there.
		t.Log("\n" + s.awaitShown("2             targetUtilization 0.7 (cpu)", restarted))
		s.AwaitLoops(3)
		if s.Added() != 1 || len(s.Nodes(poolName)) != 2 || s.Metric("nodeweir_policy_minimum_nodes") != 2 {
			t.Errorf("added %d nodes and has %d, want 1 and 2", s.Added(), len(s.Nodes(poolName)))
		}
	})
}

func TestTheAutoscalersOwnScaleDownIsPaced(t *testing.T) {
	if autoscaler.Released() == "" {
		t.Skip("the thin loop never scales down: set CLUSTER_AUTOSCALER")
	}
	const interval = 15 * time.Second
	onBothClouds(t, testenv.Pool{Spec: sim.Spec{Size: 3}}, func(t *testing.T, s stage) {
		s.restartWith("removals: {minInterval: " + interval.String() + "}")
		s.autoscale()
		var marks []time.Time
		marked := map[string]bool{}
		s.Await("the empty nodes to go", func() bool {
			nodes := s.Nodes(poolName)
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
		if s.Added() > 0 {
			t.Errorf("%d nodes were bought back", s.Added())
		}
	})
}
