package guard_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/expander/guard"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

const (
	maxHold = 30 * time.Second
	warmUp  = 5 * time.Minute
)

var startupTaint = corev1.Taint{Key: "example.com/starting", Effect: corev1.TaintEffectNoSchedule}

// fixture is a guard with the real filters and templates, on a virtual clock.
type fixture struct {
	*ct.Cluster
	t        *testing.T
	guard    *guard.Guard
	events   *record.FakeRecorder
	registry *prometheus.Registry
	paused   atomic.Bool
	storage  storage
	stop     func()
	adjust   func(*guard.Config)

	mu     sync.Mutex
	pools  map[string]*pool.Pool
	polled []string
	wanted int
	serial int

	scheduler *scheduling.Scheduler
	templates *template.Store
}

// scenario runs a test in a fixture with two empty pools, "a" and "b".
func scenario(t *testing.T, name string, test func(*fixture)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := &fixture{Cluster: &ct.Cluster{}, t: t, pools: map[string]*pool.Pool{}, events: record.NewFakeRecorder(100_000)}
			var err error
			if f.scheduler, err = scheduling.New(t.Context(), f); err != nil {
				t.Fatal(err)
			}
			for _, id := range []string{"a", "b"} {
				f.pools[id] = &pool.Pool{ID: id, Name: id, Max: 100, MachineSpec: machine()}
			}
			f.restart()
			defer func() { f.stop() }()
			test(f)
		})
	})
}

// machine is what a cloud says of the nodes that clustertest.Node makes.
func machine() *cloud.MachineSpec {
	return &cloud.MachineSpec{
		LaunchConfig: "v1", Type: "m5.large", Arch: "amd64", OS: "linux", Region: "r", Zones: []string{"a"},
		Capacity:       ct.Resources("cpu", "2", "memory", "8000Mi", "pods", "110"),
		Allocatable:    ct.Resources("cpu", "1930m", "memory", "7800Mi", "pods", "110"),
		MinAllocatable: ct.Resources("memory", "6500Mi"),
	}
}

// restart starts a guard that knows only what the last one stored.
func (f *fixture) restart() {
	if f.stop != nil {
		f.stop()
	}
	log := slog.New(slog.DiscardHandler)
	f.templates = template.New(template.Config{Pools: f, Cluster: f, Storage: &f.storage, Log: log})
	if err := f.templates.Load(f.t.Context()); err != nil {
		f.t.Fatal(err)
	}
	f.registry = prometheus.NewRegistry()
	settings := guard.Config{
		Settings: config.Guard{Mode: config.Enforce, MaxHold: maxHold},
		Cluster:  f, Scheduler: f.scheduler, Claims: f, Owners: f, Pools: f, Templates: f.templates,
		Paused: f.paused.Load, Events: f.events, Log: log, Metrics: f.registry,
	}
	if f.adjust != nil {
		f.adjust(&settings)
	}
	f.guard = guard.New(settings)

	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { f.templates.Run(ctx) })
	running.Go(func() { f.guard.Run(ctx) })
	f.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (f *fixture) restartWith(adjust func(*guard.Config)) {
	f.adjust = adjust
	f.restart()
}

type storage struct{ learned template.Records }

func (m *storage) Load(context.Context) (template.Records, error) { return m.learned, nil }

func (m *storage) Save(_ context.Context, learned template.Records) error {
	m.learned = learned
	return nil
}

func (f *fixture) Snapshot() *pool.Snapshot {
	f.mu.Lock()
	defer f.mu.Unlock()
	var pools []*pool.Pool
	for _, p := range f.pools {
		pools = append(pools, p)
	}
	return pool.NewSnapshot(pools...)
}

func (f *fixture) PollSoon(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.polled = append(f.polled, id)
}

func (f *fixture) WantedPods(context.Context, string, metav1.OwnerReference) (int, error) {
	return f.wanted, nil
}

func (f *fixture) pool(id string) *pool.Pool {
	p, _ := f.Snapshot().Get(id)
	return p
}

func (f *fixture) change(id string, change func(*pool.Pool)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p, m := *f.pools[id], *f.pools[id].MachineSpec
	p.Instances, p.MachineSpec = slices.Clone(p.Instances), &m
	change(&p)
	p.Target = len(p.Instances)
	f.pools[id] = &p
}

// order adds instances to a pool, and returns the nodes that they would register.
func (f *fixture) order(id string, count int) []*corev1.Node {
	var nodes []*corev1.Node
	f.change(id, func(p *pool.Pool) {
		for range count {
			f.serial++
			node := ct.Node(fmt.Sprint(id, "-", f.serial))
			p.Instances = append(p.Instances, cloud.Instance{ID: node.Name, State: cloud.Running, LaunchConfig: p.MachineSpec.LaunchConfig, Created: time.Now()})
			nodes = append(nodes, node)
		}
	})
	return nodes
}

// register registers the nodes with the taints, or gives them these instead of the last.
func (f *fixture) register(nodes []*corev1.Node, taints ...corev1.Taint) {
	for _, node := range nodes {
		node.Spec.Taints = taints
		f.Put(node)
	}
}

func (f *fixture) advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// pending puts like pods in the cluster.
func (f *fixture) pending(count int, requests ...string) []*corev1.Pod {
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		f.serial++
		pods[i] = ct.Pod(fmt.Sprint("pod-", f.serial), requests...)
		f.Put(pods[i])
	}
	return pods
}

// request offers the same number of nodes, for the same pods, from each pool.
func (f *fixture) request(nodes int, pods []*corev1.Pod, pools ...string) guard.Request {
	request := guard.Request{}
	var indexes []int
	for i, pod := range pods {
		request.Pods, indexes = append(request.Pods, guard.PodOf(pod)), append(indexes, i)
	}
	for _, id := range pools {
		node, err := template.New(template.Config{}).Template(f.pool(id))
		if err != nil {
			f.t.Fatal(err)
		}
		request.Options = append(request.Options, guard.Option{PoolID: id, RequestedNodes: nodes, Pods: indexes, AutoscalerTemplate: node})
	}
	return request
}

// grants runs one loop of the autoscaler, and returns the nodes that it gets.
func (f *fixture) grants(id string, nodes int, pods ...*corev1.Pod) int {
	f.guard.StartLoop()
	allowed := f.guard.Review(f.t.Context(), f.request(nodes, pods, id))
	if synctest.Wait(); len(allowed) == 0 {
		return 0
	}
	return f.guard.Trim(f.pool(id), nodes)
}

// expect asks for nodes from a pool, and checks how many are granted.
func (f *fixture) expect(when string, want int, id string, nodes int, pods ...*corev1.Pod) {
	f.t.Helper()
	if got := f.grants(id, nodes, pods...); got != want {
		f.t.Errorf("%s: %d of %d nodes were granted, want %d", when, got, nodes, want)
	}
}

// takeEvents returns the Events since the last call.
func (f *fixture) takeEvents() []string {
	var events []string
	for len(f.events.Events) > 0 {
		events = append(events, <-f.events.Events)
	}
	return events
}

func (f *fixture) expectEvents(count int, parts ...string) {
	f.t.Helper()
	events := f.takeEvents()
	matching := slices.DeleteFunc(slices.Clone(events), func(event string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(event, part) })
	})
	if len(matching) != count {
		f.t.Errorf("want %d Events with %q, got %q", count, parts, events)
	}
}

func (f *fixture) expectMetric(name, label string, want float64) {
	f.t.Helper()
	families, err := f.registry.Gather()
	if err != nil {
		f.t.Fatal(err)
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == "nodeweir_guard_"+name && metric.GetLabel()[0].GetValue() == label {
				if got := metric.GetCounter().GetValue(); got != want {
					f.t.Errorf("%s{%s} = %v, want %v", name, label, got, want)
				}
				return
			}
		}
	}
	f.t.Errorf("there is no %s{%s}", name, label)
}

func annotated(pod *corev1.Pod, key, value string) *corev1.Pod {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	return pod
}
