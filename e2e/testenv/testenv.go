// Package testenv is the proving ground: a cluster with a real control plane, a
// simulated cloud with stand-in kubelets, nodeweir as its own process, and
// Cluster Autoscaler. A scenario sets one up, adds pods, and counts the nodes
// that get bought.
package testenv

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
	"github.com/nodeweir/nodeweir/e2e/testenv/volumes"
	"github.com/nodeweir/nodeweir/internal/config"
)

// T is the part of testing.TB that a ground needs. Whatever goes wrong on a
// ground ends in Fatalf, so its methods belong on the scenario's own goroutine.
type T interface {
	Context() context.Context
	Cleanup(func())
	Helper()
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Setup is what a ground starts with, besides a system pool of one node that
// takes only DaemonSets.
type Setup struct {
	Cloud func() sim.Cloud
	// Guard defaults to the chart's.
	Guard config.Guard
	Pools []Pool
	// Autoscaler defaults to the chart's flags and ten-second loops, scaled.
	Autoscaler autoscaler.Settings
	// Planes, if set, lends the control plane.
	ControlPlanes *controlplane.Cache
}

// Pool is a group in the cloud. Its maximum defaults to 10, and its first
// machines are an hour old.
type Pool struct {
	sim.Spec
	// Nodes boot in five seconds, scaled, unless it says otherwise.
	Nodes kubelet.Behaviour
	// Rule holds more keys of its entry in nodeweir's config: "warmUp: 8s".
	Rule string
}

const tripwire = "tripwire"

// furniture is the pools that every ground has. No scenario's pod tolerates them.
func furniture() []Pool {
	reserved := []corev1.Taint{{Key: "reserved", Value: "true", Effect: corev1.TaintEffectNoSchedule}}
	return []Pool{
		{Spec: sim.Spec{Name: "system", Min: 1, Max: 1, Size: 1, Taints: reserved}},
		{Spec: sim.Spec{Name: tripwire, Max: 1, Taints: reserved}},
	}
}

// Environment is a running proving ground. Its autoscaler starts when asked to.
type Environment struct {
	Cloud        sim.Cloud
	ControlPlane *controlplane.ControlPlane
	Client       kubernetes.Interface
	Kubelets     *kubelet.Kubelets
	Nodeweir     *nodeweir.Server
	// NodeweirAPI and SchedulerAPI carry those programs' API traffic.
	NodeweirAPI, SchedulerAPI FaultInjector

	t              T
	ids            map[string]string
	watched        listers
	tap            *autoscaler.Proxy
	direct         *autoscaler.Client
	autoscaler     autoscaler.Config
	stopAutoscaler func()
}

// Start returns once the first nodes have joined and nodeweir is ready.
func Start(t T, setup Setup) *Environment {
	t.Helper()
	g := StartCluster(t, setup)
	dir, err := os.MkdirTemp("", "ground") // A test's own is too long for a socket's path.
	g.Must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })

	config, err := configText(g.Cloud, setup.Guard, setup.allPools())
	g.Must(err)
	g.startNodeweir(dir, config)
	g.prepareAutoscaler(dir, setup.Autoscaler)
	return g
}

// StartCluster is Start without nodeweir or an autoscaler, for a caller that
// runs its own. The methods that concern those two must not be called.
func StartCluster(t T, setup Setup) *Environment {
	t.Helper()
	g := &Environment{t: t, Cloud: setup.Cloud(), ids: map[string]string{}}
	t.Cleanup(g.Cloud.Close)
	if setup.ControlPlanes == nil {
		setup.ControlPlanes = &controlplane.Cache{}
		t.Cleanup(setup.ControlPlanes.Close)
	}
	g.startCluster(setup.ControlPlanes, setup.allPools())
	return g
}

func (s Setup) allPools() []Pool {
	pools := append(furniture(), s.Pools...)
	for i := range pools {
		pools[i].Max = cmp.Or(pools[i].Max, 10)
	}
	return pools
}

func (g *Environment) startCluster(planes *controlplane.Cache, pools []Pool) {
	g.t.Helper()
	g.Kubelets = kubelet.New(kubelet.Fleet(g.Cloud))
	nodes := 0
	for _, pool := range pools {
		g.ids[pool.Name] = g.Cloud.AddGroup(pool.Spec)
		g.Cloud.Fleet().Update(pool.Name, func(group *sim.Group) {
			for i := range group.Instances {
				group.Instances[i].Since = time.Now().Add(-time.Hour)
			}
		})
		g.SetNodeBehaviour(pool.Name, pool.Nodes)
		if pool.Nodes.Boot != kubelet.Forever {
			nodes += pool.Size
		}
	}

	plane, giveBack, err := planes.Acquire(g.t.Context(),
		controlplane.SchedulerWithTransport(g.SchedulerAPI.wrap), controlplane.VolumeBinder,
		controlplane.StatefulSets, controlplane.ReplicaSets, controlplane.DaemonSets,
		g.Kubelets.Component, volumes.Provisioner, g.watched.component)
	g.Must(err)
	g.t.Cleanup(giveBack)
	g.ControlPlane, g.Client = plane, plane.Client
	g.Await("the first nodes to join", func() bool { return len(g.Nodes()) == nodes })
}

func (g *Environment) startNodeweir(dir, config string) {
	g.t.Helper()
	proxied, stop, err := g.NodeweirAPI.proxy(g.ControlPlane.Config)
	g.Must(err)
	g.t.Cleanup(stop)
	kubeconfig, err := g.ControlPlane.WriteKubeconfig(proxied)
	g.Must(err)

	g.Nodeweir = &nodeweir.Server{Dir: dir, Kubeconfig: kubeconfig, Config: config, Env: g.Cloud.Env()}
	g.t.Cleanup(g.Nodeweir.Kill)
	g.showOnFailure(g.Nodeweir.Log())
	g.Must(g.Nodeweir.Start(g.t.Context()))
}

func (g *Environment) prepareAutoscaler(dir string, settings autoscaler.Settings) {
	g.t.Helper()
	endpoints := autoscaler.Endpoints{CloudConfig: g.Nodeweir.CloudConfig(), Expander: g.Nodeweir.Expander(), ExpanderCert: g.Nodeweir.ExpanderCert()}
	var err error
	g.direct, err = autoscaler.Dial(endpoints)
	g.Must(err)
	g.t.Cleanup(g.direct.Close)
	g.tap, err = autoscaler.NewProxy(g.t.Context(), dir, endpoints.CloudConfig, g.ids[tripwire])
	g.Must(err)
	g.t.Cleanup(g.tap.Close)

	endpoints.CloudConfig = g.tap.CloudConfig
	settings.ScanInterval = cmp.Or(settings.ScanInterval, Scaled(scanInterval))
	g.autoscaler = autoscaler.Config{Endpoints: endpoints, Settings: settings, Kubeconfig: g.ControlPlane.Kubeconfig, Log: filepath.Join(dir, "autoscaler.log")}
	g.showOnFailure(g.autoscaler.Log)
	g.t.Cleanup(g.StopAutoscaler)
}

func (g *Environment) showOnFailure(log string) {
	g.t.Cleanup(func() {
		if g.t.Failed() {
			g.t.Logf("the end of %s:\n%s", filepath.Base(log), process.Tail(log))
		}
	})
}

// Must ends the scenario if err is not nil.
func (g *Environment) Must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatalf("%v", err)
	}
}

// SetNodeBehaviour changes how a pool's nodes come up, those that are on their way included.
func (g *Environment) SetNodeBehaviour(pool string, behaviour kubelet.Behaviour) {
	behaviour.Boot = cmp.Or(behaviour.Boot, Scaled(5*time.Second))
	g.Kubelets.Set(pool, behaviour)
}

// Added is how many machines have been ordered for the pools, or for all pools.
func (g *Environment) Added(pools ...string) int {
	added := 0
	for _, group := range g.groups(pools) {
		added += group.Added
	}
	return added
}

func (g *Environment) groups(names []string) []sim.Group {
	return slices.DeleteFunc(g.Cloud.Fleet().Groups(), func(group sim.Group) bool {
		return len(names) > 0 && !slices.Contains(names, group.Spec.Name)
	})
}

// Verdicts counts the guard's verdicts since nodeweir last started: those with
// an outcome, such as "veto", or all.
func (g *Environment) Verdicts(outcome ...string) int {
	g.t.Helper()
	return g.Metric("nodeweir_guard_verdicts_total", outcome...)
}

// Metric sums the series of one of nodeweir's metrics that have all the label values.
func (g *Environment) Metric(name string, labelValues ...string) int {
	g.t.Helper()
	sum, err := g.Nodeweir.Metric(g.t.Context(), name, labelValues...)
	g.Must(err)
	return int(sum)
}

// RestartNodeweir kills nodeweir and starts it again.
func (g *Environment) RestartNodeweir() {
	g.t.Helper()
	g.Nodeweir.Kill()
	g.Must(g.Nodeweir.Start(g.t.Context()))
}
