// Package testenv is the test environment: a cluster with a real control plane, a simulated cloud
// with fake kubelets, nodeweir as its own process, and Cluster Autoscaler. A test starts one, adds
// pods, and counts the nodes that are added.
package testenv

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
	"github.com/nodeweir/nodeweir/e2e/testenv/volumes"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/template"
)

// T is the part of testing.TB that an Environment needs. An Environment reports every failure with
// Fatalf, so call its methods from the test's own goroutine.
type T interface {
	Context() context.Context
	Cleanup(func())
	Helper()
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Setup is what an Environment starts with, besides the built-in pools.
type Setup struct {
	Cloud func() sim.Cloud
	// Guard defaults to the chart's.
	Guard config.Guard
	Pools []Pool
	// Autoscaler defaults to the chart's flags and a scan interval of Scaled(10s).
	Autoscaler autoscaler.Settings
	// ControlPlanes, if set, supplies a control plane that is reused between tests.
	ControlPlanes *controlplane.Cache
}

// Pool is a group in the simulated cloud. Its maximum defaults to 10, and its initial instances
// are an hour old.
type Pool struct {
	sim.Spec
	// Nodes is how the pool's nodes start. Their boot time defaults to Scaled(5s).
	Nodes kubelet.Behaviour
	// Rule holds extra keys for the pool's entry in nodeweir's config, such as "warmUp: 8s".
	Rule string
}

const sentinelPool = "sentinel"

// builtInPools are in every Environment: a system pool of one node, and the empty pool that
// autoscaler.Proxy needs for its breakpoints. Only DaemonSets tolerate their taint.
func builtInPools() []Pool {
	reserved := []corev1.Taint{{Key: "reserved", Value: "true", Effect: corev1.TaintEffectNoSchedule}}
	return []Pool{
		{Spec: sim.Spec{Name: "system", Min: 1, Max: 1, Size: 1, Taints: reserved}},
		{Spec: sim.Spec{Name: sentinelPool, Max: 1, Taints: reserved}},
	}
}

// Environment is a running test environment. Its autoscaler does not run until StartAutoscaler is
// called.
type Environment struct {
	Cloud        sim.Cloud
	ControlPlane *controlplane.ControlPlane
	Client       kubernetes.Interface
	Kubelets     *kubelet.Kubelets
	Nodeweir     *nodeweir.Server
	// NodeweirAPI and SchedulerAPI inject faults into those programs' calls to the API server.
	NodeweirAPI, SchedulerAPI FaultInjector

	t              T
	ids            map[string]string
	listers        listers
	proxy          *autoscaler.Proxy
	directClient   *autoscaler.Client
	autoscaler     autoscaler.Config
	stopAutoscaler func()
}

// Start returns once the first nodes have joined and nodeweir is ready.
func Start(t T, setup Setup) *Environment {
	t.Helper()
	e := StartCluster(t, setup)
	dir, err := os.MkdirTemp("", "testenv") // The path of t.TempDir is too long for a socket.
	e.Must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })

	config, err := configText(e.Cloud, setup.Guard, setup.allPools())
	e.Must(err)
	e.startNodeweir(dir, config)
	e.prepareAutoscaler(dir, setup.Autoscaler)
	return e
}

// StartCluster is Start without nodeweir or an autoscaler, for a caller that
// runs its own. The methods that concern those two must not be called.
func StartCluster(t T, setup Setup) *Environment {
	t.Helper()
	e := &Environment{t: t, Cloud: setup.Cloud(), ids: map[string]string{}}
	t.Cleanup(e.Cloud.Close)
	if setup.ControlPlanes == nil {
		setup.ControlPlanes = &controlplane.Cache{}
		t.Cleanup(setup.ControlPlanes.Close)
	}
	e.startCluster(setup.ControlPlanes, setup.allPools())
	return e
}

func (s Setup) allPools() []Pool {
	pools := append(builtInPools(), s.Pools...)
	for i := range pools {
		pools[i].Max = cmp.Or(pools[i].Max, 10)
	}
	return pools
}

func (e *Environment) startCluster(planes *controlplane.Cache, pools []Pool) {
	e.t.Helper()
	e.Kubelets = kubelet.New(kubelet.Fleet(e.Cloud))
	nodes := 0
	for _, pool := range pools {
		e.ids[pool.Name] = e.Cloud.AddGroup(pool.Spec)
		e.Cloud.Fleet().Update(pool.Name, func(group *sim.Group) {
			for i := range group.Instances {
				group.Instances[i].Since = time.Now().Add(-time.Hour)
			}
		})
		e.SetNodeBehaviour(pool.Name, pool.Nodes)
		if pool.Nodes.Boot != kubelet.Forever {
			nodes += pool.Size
		}
	}

	plane, release, err := planes.Acquire(e.t.Context(),
		controlplane.SchedulerWithTransport(e.SchedulerAPI.wrap), controlplane.VolumeBinder,
		controlplane.StatefulSets, controlplane.ReplicaSets, controlplane.DaemonSets,
		e.Kubelets.Component, volumes.Provisioner, e.listers.component)
	e.Must(err)
	e.t.Cleanup(release)
	e.ControlPlane, e.Client = plane, plane.Client
	e.Await("the first nodes to join", func() bool { return len(e.Nodes()) == nodes })
}

func (e *Environment) startNodeweir(dir, config string) {
	e.t.Helper()
	proxied, stop, err := e.NodeweirAPI.proxy(e.ControlPlane.Config)
	e.Must(err)
	e.t.Cleanup(stop)
	kubeconfig, err := e.ControlPlane.WriteKubeconfig(proxied)
	e.Must(err)

	e.Nodeweir = &nodeweir.Server{Dir: dir, Kubeconfig: kubeconfig, Config: config, Env: e.Cloud.Env()}
	e.t.Cleanup(e.Nodeweir.Kill)
	e.showOnFailure(e.Nodeweir.Log())
	e.Must(e.Nodeweir.Start(e.t.Context()))
}

func (e *Environment) prepareAutoscaler(dir string, settings autoscaler.Settings) {
	e.t.Helper()
	endpoints := autoscaler.Endpoints{CloudConfig: e.Nodeweir.CloudConfig(), Expander: e.Nodeweir.Expander(), ExpanderCert: e.Nodeweir.ExpanderCert()}
	var err error
	e.directClient, err = autoscaler.Dial(endpoints)
	e.Must(err)
	e.t.Cleanup(e.directClient.Close)
	e.proxy, err = autoscaler.NewProxy(e.t.Context(), dir, endpoints.CloudConfig, e.ids[sentinelPool])
	e.Must(err)
	e.t.Cleanup(e.proxy.Close)

	endpoints.CloudConfig = e.proxy.CloudConfig
	settings.ScanInterval = cmp.Or(settings.ScanInterval, Scaled(scanInterval))
	e.autoscaler = autoscaler.Config{Endpoints: endpoints, Settings: settings, Kubeconfig: e.ControlPlane.Kubeconfig, Log: filepath.Join(dir, "autoscaler.log")}
	e.showOnFailure(e.autoscaler.Log)
	e.t.Cleanup(e.StopAutoscaler)
}

func (e *Environment) showOnFailure(log string) {
	e.t.Cleanup(func() {
		if e.t.Failed() {
			e.t.Logf("the end of %s:\n%s", filepath.Base(log), process.Tail(log))
		}
	})
}

// Must fails the test if err is not nil.
func (e *Environment) Must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatalf("%v", err)
	}
}

// SetNodeBehaviour changes how a pool's nodes start, including those that are already starting.
func (e *Environment) SetNodeBehaviour(pool string, behaviour kubelet.Behaviour) {
	behaviour.Boot = cmp.Or(behaviour.Boot, Scaled(5*time.Second))
	e.Kubelets.Set(pool, behaviour)
}

// Added is how many instances have been ordered for the named pools, or for all if none is named.
func (e *Environment) Added(pools ...string) int {
	added := 0
	for _, group := range e.groups(pools) {
		added += group.Added
	}
	return added
}

func (e *Environment) groups(names []string) []sim.Group {
	return slices.DeleteFunc(e.Cloud.Fleet().Groups(), func(group sim.Group) bool {
		return len(names) > 0 && !slices.Contains(names, group.Spec.Name)
	})
}

// Verdicts counts the guard's verdicts since nodeweir last started: those with
// an outcome, such as "veto", or all.
func (e *Environment) Verdicts(outcome ...string) int {
	e.t.Helper()
	return e.Metric("nodeweir_guard_verdicts_total", outcome...)
}

// Metric sums the series of one of nodeweir's metrics that have all the label values.
func (e *Environment) Metric(name string, labelValues ...string) int {
	e.t.Helper()
	sum, err := e.Nodeweir.Metric(e.t.Context(), name, labelValues...)
	e.Must(err)
	return int(sum)
}

// AwaitSavedTemplate waits until what nodeweir has learned from a pool's nodes would survive a restart.
func (e *Environment) AwaitSavedTemplate(pool string) {
	e.t.Helper()
	saved := state.NewDocument[template.Records](e.Client, metav1.NamespaceSystem, state.Schema{Name: state.TemplatesName, Format: template.Format})
	e.Await("the template of "+pool+" to be saved", func() bool {
		records, err := saved.Load(e.t.Context())
		return err == nil && len(records[e.ids[pool]].Allocatable) > 0
	})
}

// RestartNodeweir kills nodeweir and starts it again.
func (e *Environment) RestartNodeweir() {
	e.t.Helper()
	e.Nodeweir.Kill()
	e.Must(e.Nodeweir.Start(e.t.Context()))
}
