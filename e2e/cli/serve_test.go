package cli_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	grpcstatus "google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/gce"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

var growByTwo = &externalgrpc.NodeGroupIncreaseSizeRequest{Id: "workers", Delta: 2}

func (s *server) wantTarget(want int) {
	s.t.Helper()
	if got := s.cloud.Fleet().Group("workers").Target(); got != want {
		s.t.Errorf("the group's target is %d, want %d", got, want)
	}
}

func (s *server) wantNoFile(names ...string) {
	s.t.Helper()
	for _, name := range names {
		if _, err := os.Lstat(s.path(name)); !errors.Is(err, os.ErrNotExist) {
			s.t.Errorf("%s exists", name)
		}
	}
}

func pendingPod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}}}
}

// vetoes asks the guard about a pod that has been deleted.
func (s *server) vetoes(expander grpcplugin.ExpanderClient) bool {
	s.t.Helper()
	pods := plane.Client.CoreV1().Pods(s.namespace)
	pod := require.Value(pods.Create(s.t.Context(), pendingPod("gone-"+strings.ToLower(rand.Text())), metav1.CreateOptions{}))(s.t)
	require.NoError(s.t, pods.Delete(s.t.Context(), pod.Name, metav1.DeleteOptions{}))
	request := &grpcplugin.BestOptionsRequest{
		Options:      []*grpcplugin.Option{{NodeGroupId: "workers", NodeCount: 1, PodBytes: [][]byte{require.Value(pod.Marshal())(s.t)}}},
		NodeBytesMap: map[string][]byte{"workers": require.Value(new(corev1.Node).Marshal())(s.t)},
	}
	return len(require.Value(expander.BestOptions(s.t.Context(), request, grpc.WaitForReady(true)))(s.t).GetOptions()) == 0
}

func (s *server) awaitVeto(expander grpcplugin.ExpanderClient) {
	s.t.Helper()
	require.Until(s.t, "a veto for a pod that is gone", func() bool { return s.vetoes(expander) })
}

func TestServeOverSocketsThroughACrash(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start()
	provider, expander := s.provider(), s.expander()
	require.Value(provider.NodeGroupIncreaseSize(t.Context(), growByTwo))(t)
	s.wantTarget(2)
	s.awaitVeto(expander)

	s.fails(1, "already being served", s.args()...)
	s.provider()

	// These clients read the certificates before the crash, as the autoscaler's did.
	s.process.Kill()
	s.start()
	require.Value(provider.NodeGroupIncreaseSize(t.Context(), growByTwo, grpc.WaitForReady(true)))(t)
	s.wantTarget(4)
	s.awaitVeto(expander)

	require.NoError(t, s.process.Stop())
	s.wantNoFile("provider.sock", "expander.sock", "tls/cloud-config.yaml")
}

func TestOverTCPTheProviderDemandsACertificate(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start("--provider-address=127.0.0.1:0", "--expander-address=127.0.0.1:0")
	for name, c := range map[string]struct {
		target string
		creds  credentials.TransportCredentials
	}{
		"without TLS":            {s.addresses.Provider, insecure.NewCredentials()},
		"without a certificate":  {s.addresses.Provider, s.trusting()},
		"on the expander's port": {s.addresses.Expander, s.trusting()},
	} {
		if _, err := externalgrpc.NewCloudProviderClient(s.dial(c.target, c.creds)).NodeGroupIncreaseSize(t.Context(), growByTwo); err == nil {
			t.Errorf("an increase %s succeeded", name)
		}
	}
	s.wantTarget(0)
	require.Value(s.provider().NodeGroupIncreaseSize(t.Context(), growByTwo))(t)
	s.wantTarget(2)
	s.awaitVeto(s.expander())
}

func TestNotReadyUntilTheCloudAnswers(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	restore := s.cloud.Faults().Inject(sim.Fault{Effect: sim.Forbid})
	s.launch()
	s.awaitMetric(`nodeweir_task_failing{task="discovery"} 1`)
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable, "/debug/pprof/": http.StatusNotFound} {
		if got, _ := s.get(path); got != want {
			t.Errorf("%s: got %d, want %d", path, got, want)
		}
	}
	s.wantNoFile("tls/cloud-config.yaml")
	provider := externalgrpc.NewCloudProviderClient(s.dial(s.addresses.Provider, insecure.NewCredentials()))
	if reply, err := provider.NodeGroups(t.Context(), &externalgrpc.NodeGroupsRequest{}); grpcstatus.Code(err) != codes.Unavailable {
		t.Errorf("got %v, %v; an empty list would make the autoscaler forget its groups", reply, err)
	}
	s.awaitPools("NOT READY", "DescribeAutoScalingGroups")

	restore()
	s.awaitLog("ready")
	if code, _ := s.get("/readyz"); code != http.StatusOK || groups(t, provider) != "0:10:workers" {
		t.Errorf("once the cloud answers: /readyz gives %d, and the groups are %q", code, groups(t, provider))
	}
}

func TestAnUpgradeThatSelectsNothingDoesNotReplaceOneThatWorks(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	old := status.Status{Time: time.Now(), Server: &status.Server{Replica: "old", LastCall: time.Now()}, Pools: []status.Pool{{ID: "workers"}}}
	require.NoError(t, report.NewPublisher(plane.Client, s.namespace).Publish(t.Context(), old))
	s.write("config.yaml", "apiVersion: nodeweir/v1\nclouds: [{aws: {tags: {mistyped: ''}}}]")
	s.launch()
	s.awaitMetric(`nodeweir_task_failing{task="discovery"} 1`)
	require.NoError(t, lacks(s.log(), "selects no group, while old serves 1 pool"))

	// With nothing to lose, as at a first install, groups may come later.
	old.Pools = nil
	require.NoError(t, report.NewPublisher(plane.Client, s.namespace).Publish(t.Context(), old))
	s.awaitLog("ready")
}

func TestShutdownFinishesAWrite(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start()
	writing, release := make(chan struct{}), make(chan struct{})
	s.cloud.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Before: func() {
		close(writing)
		<-release
	}})
	provider, increased, stopped := s.provider(), make(chan error, 1), make(chan error, 1)
	go func() {
		_, err := provider.NodeGroupIncreaseSize(t.Context(), growByTwo)
		increased <- err
	}()
	<-writing
	go func() { stopped <- s.process.Stop() }()
	s.awaitLog("shutting down")
	close(release)
	require.NoError(t, errors.Join(<-increased, <-stopped))
	s.wantTarget(2)
}

func TestConfigEditsTakeEffectAndBadOnesDoNot(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start()
	provider := s.provider()
	offers := func(want string) error {
		if got := groups(t, provider); got != want {
			return fmt.Errorf("the groups are %q, want %q", got, want)
		}
		return nil
	}

	s.configure("guard: {mode: observe}\npools: [{match: work*, max: 3}]")
	s.awaitLog("config reloaded")
	require.NoError(t, offers("0:3:workers"))

	s.configure("pools: [{match: work*, max: many}]")
	s.awaitMetric(`nodeweir_task_failing{task="config"} 1`)
	s.awaitPools("guard: observe", "the last good config stays in force: config.yaml:3: pools[0].max")
	require.NoError(t, offers("0:3:workers"))

	s.write("config.yaml", "apiVersion: nodeweir/v1\nclouds: ["+strings.Replace(s.cloud.ConfigYAML(), awssim.DiscoveryTag, "mistyped", 1)+"]")
	require.Eventually(t, func() error { return lacks(s.log(), "would select no group") })
	require.NoError(t, offers("0:3:workers"))

	s.cloud.AddGroup(sim.Spec{Name: "batch", Max: 4})
	s.write("config.yaml", "apiVersion: nodeweir/v1\nclouds: [{aws: {names: [batch]}}]")
	s.awaitMetric(`nodeweir_task_failing{task="config"} 0`)
	require.NoError(t, offers("0:4:batch"))
}

func TestAReloadMayAddTheOtherCloud(t *testing.T) {
	t.Parallel()
	s, other := newServer(t), gcesim.New()
	t.Cleanup(other.Close)
	other.AddGroup(sim.Spec{Name: "batch"})
	s.env = append(s.env, other.Env()...)
	s.start()
	// The autoscaler asks this once, before the edit.
	types := require.Value(s.provider().GetAvailableGPUTypes(t.Context(), &externalgrpc.GetAvailableGPUTypesRequest{}))(t).GetGpuTypes()
	for _, name := range gce.Driver().Accelerators.Types {
		if types[name] == nil {
			t.Errorf("the autoscaler does not know of %s", name)
		}
	}

	s.write("config.yaml", "apiVersion: nodeweir/v1\nclouds: ["+other.ConfigYAML()+", "+s.cloud.ConfigYAML()+"]")
	s.awaitPools("batch", "workers", "restart nodeweir and the autoscaler, to make the GPU label "+gce.Driver().Accelerators.Label)
}

func TestExpanderOnlyAndPause(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start("--expander-only")
	s.wantNoFile("provider.sock", "tls/cloud-config.yaml")
	expander := s.expander()
	s.awaitVeto(expander)
	s.awaitPools("expander only", "workers 0 10 0")

	require.NoError(t, lacks(s.succeeds("pause", "-n", s.namespace), "paused"))
	if s.vetoes(expander) {
		t.Error("vetoed after pause had returned")
	}
	require.NoError(t, s.process.Stop())
	s.start("--expander-only")
	s.awaitMetric("nodeweir_paused 1")
	if s.vetoes(expander) {
		t.Error("a restart ended the pause")
	}
	s.succeeds("resume", "-n", s.namespace)
	s.awaitVeto(expander)
	if writes := s.cloud.Faults().Calls(sim.Writes); writes > 0 {
		t.Errorf("%d writes to the cloud", writes)
	}
}

func TestMissingKubernetesPermissionsDoNotStopScaling(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	unprivileged := require.Value(plane.WriteKubeconfig(require.Value(plane.ServiceAccount(t.Context(), s.namespace, "unprivileged"))(t)))(t)
	s.start("--kubeconfig=" + unprivileged)
	require.Value(s.provider().NodeGroupIncreaseSize(t.Context(), growByTwo))(t)
	s.wantTarget(2)
	if s.vetoes(s.expander()) {
		t.Error("vetoed with no view of the cluster")
	}
	s.awaitMetric(`nodeweir_task_failing{task="pause"} 1`)
	s.awaitMetric(`nodeweir_task_failing{task="status"} 1`)
	require.NoError(t, lacks(s.log(), "without a full view of the cluster", "forbidden"))
}
