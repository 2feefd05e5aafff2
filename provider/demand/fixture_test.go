package demand_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/expander/guard"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/demand"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

const scanInterval = 10 * time.Second

var spotNotice = corev1.Taint{Key: "example.com/spot-notice", Effect: corev1.TaintEffectNoSchedule}

// fixture is a Controller with the real guard, filters and templates, on a virtual clock.
type fixture struct {
	*ct.Cluster
	t          *testing.T
	controller *demand.Controller
	scheduler  *scheduling.Scheduler
	templates  *template.Store
	recorder   *record.FakeRecorder

	pools       map[string]*pool.Pool
	old         *corev1.Node
	serial      int
	paused      bool
	mode        config.Mode
	lastRefresh time.Time
	limit       int

	autoscalerEvents autoscalerEvents
	storage          storage
}

// scenario runs a test in a fixture whose pool "a" has one node of 2 CPUs, which is an hour old.
func scenario(t *testing.T, name string, test func(*fixture)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := &fixture{Cluster: &ct.Cluster{}, t: t, pools: map[string]*pool.Pool{}, mode: config.Enforce, recorder: record.NewFakeRecorder(1000)}
			var err error
			if f.scheduler, err = scheduling.New(t.Context(), f); err != nil {
				t.Fatal(err)
			}
			f.pools["a"] = &pool.Pool{ID: "a", Name: "a", Max: 10, MachineSpec: machine("v1", "2")}
			f.templates = template.New(template.Config{Pools: f, Cluster: f, Log: slog.New(slog.DiscardHandler)})
			f.old = f.order("a", 1)[0]
			f.Put(f.old)
			f.templates.PoolsAndNodes(time.Now())
			time.Sleep(time.Hour)
			f.restart()
			test(f)
		})
	})
}

func machine(launchConfig, cpus string) *cloud.MachineSpec {
	size := ct.Resources("cpu", cpus, "memory", "6950Mi", "pods", "110")
	return &cloud.MachineSpec{LaunchConfig: launchConfig, Type: "type-" + cpus, Arch: "amd64", OS: "linux", Region: "r", Zones: []string{"a"}, Capacity: size, Allocatable: size}
}

// restart starts a Controller that knows only what the last one stored.
func (f *fixture) restart() {
	log := slog.New(slog.DiscardHandler)
	planner := guard.New(guard.Config{
		Settings: config.Guard{Mode: f.mode, MaxHold: 30 * time.Second}, Paused: func() bool { return f.paused },
		Cluster: f, Scheduler: f.scheduler, Templates: f.templates, Events: f.recorder, Log: log, Metrics: prometheus.NewRegistry(),
	})
	f.controller = demand.New(demand.Config{
		Planner: planner, Pools: f, Cluster: f, Storage: &f.storage, AutoscalerEvents: &f.autoscalerEvents,
		MaxNodesTotal: func(context.Context) (int, error) { return f.limit, nil },
		LastRefresh:   func() time.Time { return f.lastRefresh },
		Events:        f.recorder, Log: log,
	})
}

func (f *fixture) Snapshot() *pool.Snapshot {
	var pools []*pool.Pool
	for _, p := range f.pools {
		pools = append(pools, p)
	}
	return pool.NewSnapshot(pools...)
}

func (f *fixture) change(id string, change func(*pool.Pool)) {
	p := *f.pools[id]
	p.Instances = slices.Clone(p.Instances)
	change(&p)
	p.Target = len(p.Instances)
	f.pools[id] = &p
}

// enlarge gives pool "a" a launch configuration with 8 CPUs.
func (f *fixture) enlarge() { f.change("a", func(p *pool.Pool) { p.MachineSpec = machine("v2", "8") }) }

// order adds instances to a pool, and returns the nodes that they would register.
func (f *fixture) order(id string, count int) (nodes []*corev1.Node) {
	f.change(id, func(p *pool.Pool) {
		for range count {
			f.serial++
			node := ct.Node(fmt.Sprint("node-", f.serial))
			node.Status.Allocatable = p.MachineSpec.Allocatable
			p.Instances = append(p.Instances, cloud.Instance{ID: node.Name, State: cloud.Running, LaunchConfig: p.MachineSpec.LaunchConfig, Created: time.Now()})
			nodes = append(nodes, node)
		}
	})
	return nodes
}

// cancel takes pool "a" back to its old node.
func (f *fixture) cancel() { f.change("a", func(p *pool.Pool) { p.Instances = p.Instances[:1] }) }

func (f *fixture) taint(node *corev1.Node, taint corev1.Taint) {
	node = node.DeepCopy()
	node.Spec.Taints = append(node.Spec.Taints, taint)
	f.Put(node)
}

func (f *fixture) pending(cpu string) *corev1.Pod {
	f.serial++
	pod := ct.Pod(fmt.Sprint("pod-", f.serial), "cpu", cpu)
	f.Put(pod)
	return pod
}

// declined adds pods that the autoscaler has found no pool for.
func (f *fixture) declined(count int, cpu string) (pods []*corev1.Pod) {
	for range count {
		pods = append(pods, f.pending(cpu))
	}
	f.decline("1 Insufficient cpu", pods...)
	return pods
}

func (f *fixture) decline(why string, pods ...*corev1.Pod) {
	for _, pod := range pods {
		f.autoscalerEvents.items = append(f.autoscalerEvents.items, corev1.Event{
			InvolvedObject: corev1.ObjectReference{UID: pod.UID}, LastTimestamp: metav1.Now(), Message: "pod didn't trigger scale-up: " + why,
		})
	}
}

// sync lets one of the autoscaler's scan intervals pass, and plans.
func (f *fixture) sync() error {
	f.lastRefresh = time.Now()
	time.Sleep(scanInterval)
	return f.controller.Sync(f.t.Context())
}

// expect plans, and checks the minimum of pool "a" in the next loop.
func (f *fixture) expect(when string, want int) {
	f.t.Helper()
	if err := f.sync(); err != nil {
		f.t.Fatal(err)
	}
	f.expectInLoop(when, want)
}

func (f *fixture) expectInLoop(when string, want int) {
	f.t.Helper()
	f.controller.StartLoop()
	if got := f.controller.Minimum("a"); got != want {
		f.t.Fatalf("%s: the minimum is %d, want %d", when, got, want)
	}
}

type autoscalerEvents struct {
	corev1client.EventInterface
	items []corev1.Event
	lists int
	err   error
}

func (e *autoscalerEvents) Events(string) corev1client.EventInterface { return e }

func (e *autoscalerEvents) List(context.Context, metav1.ListOptions) (*corev1.EventList, error) {
	e.lists++
	return &corev1.EventList{Items: e.items}, e.err
}

type storage struct {
	saved []byte
	err   error
}

func (s *storage) Load(context.Context) (raises demand.Raises, err error) {
	if s.saved != nil {
		err = json.Unmarshal(s.saved, &raises)
	}
	return raises, err
}

func (s *storage) Save(_ context.Context, raises demand.Raises) (err error) {
	if s.err != nil {
		return s.err
	}
	s.saved, err = json.Marshal(raises)
	return err
}
