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

// world is a guard with the real filters and templates, on a virtual clock.
type world struct {
	*ct.Cluster
	t        *testing.T
	guard    *guard.Guard
	events   *record.FakeRecorder
	registry *prometheus.Registry
	paused   atomic.Bool
	memory   memory
	stop     func()
	adjust   func(*guard.Config)

	mu       sync.Mutex
	pools    map[string]*pool.Pool
	hastened []string
	serial   int

	scheduler *scheduling.Scheduler
	templates *template.Store
}

// scenario runs a test in a world with two empty pools, "a" and "b".
func scenario(t *testing.T, name string, test func(*world)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := &world{Cluster: &ct.Cluster{}, t: t, pools: map[string]*pool.Pool{}, events: record.NewFakeRecorder(100_000)}
			var err error
			if w.scheduler, err = scheduling.New(t.Context(), w); err != nil {
				t.Fatal(err)
			}
			for _, id := range []string{"a", "b"} {
				w.pools[id] = &pool.Pool{ID: id, Name: id, Max: 100, Machine: machine()}
			}
			w.restart()
			defer func() { w.stop() }()
			test(w)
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
func (w *world) restart() {
	if w.stop != nil {
		w.stop()
	}
	log := slog.New(slog.DiscardHandler)
	w.templates = template.New(template.Config{Pools: w, Cluster: w, Storage: &w.memory, Log: log})
	if err := w.templates.Load(w.t.Context()); err != nil {
		w.t.Fatal(err)
	}
	w.registry = prometheus.NewRegistry()
	settings := guard.Config{
		Settings: config.Guard{Mode: config.Enforce, MaxHold: maxHold},
		Cluster:  w, Scheduler: w.scheduler, Claims: w, Pools: w, Templates: w.templates,
		Paused: w.paused.Load, Events: w.events, Log: log, Metrics: w.registry,
	}
	if w.adjust != nil {
		w.adjust(&settings)
	}
	w.guard = guard.New(settings)

	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { w.templates.Run(ctx) })
	running.Go(func() { w.guard.Run(ctx) })
	w.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (w *world) restartWith(adjust func(*guard.Config)) {
	w.adjust = adjust
	w.restart()
}

type memory struct{ learned template.Records }

func (m *memory) Load(context.Context) (template.Records, error) { return m.learned, nil }

func (m *memory) Save(_ context.Context, learned template.Records) error {
	m.learned = learned
	return nil
}

func (w *world) Snapshot() *pool.Snapshot {
	w.mu.Lock()
	defer w.mu.Unlock()
	var pools []*pool.Pool
	for _, p := range w.pools {
		pools = append(pools, p)
	}
	return pool.NewSnapshot(pools...)
}

func (w *world) PollSoon(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hastened = append(w.hastened, id)
}

func (w *world) pool(id string) *pool.Pool {
	p, _ := w.Snapshot().Get(id)
	return p
}

func (w *world) change(id string, change func(*pool.Pool)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p, m := *w.pools[id], *w.pools[id].Machine
	p.Instances, p.Machine = slices.Clone(p.Instances), &m
	change(&p)
	p.Target = len(p.Instances)
	w.pools[id] = &p
}

// order adds instances to a pool, and returns the nodes that they would register.
func (w *world) order(id string, count int) []*corev1.Node {
	var nodes []*corev1.Node
	w.change(id, func(p *pool.Pool) {
		for range count {
			w.serial++
			node := ct.Node(fmt.Sprint(id, "-", w.serial))
			p.Instances = append(p.Instances, cloud.Instance{ID: node.Name, State: cloud.Running, LaunchConfig: p.Machine.LaunchConfig, Created: time.Now()})
			nodes = append(nodes, node)
		}
	})
	return nodes
}

// join registers the nodes with the taints, or gives them these instead of the last.
func (w *world) join(nodes []*corev1.Node, taints ...corev1.Taint) {
	for _, node := range nodes {
		node.Spec.Taints = taints
		w.Put(node)
	}
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// pending puts like pods in the cluster.
func (w *world) pending(count int, requests ...string) []*corev1.Pod {
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		w.serial++
		pods[i] = ct.Pod(fmt.Sprint("pod-", w.serial), requests...)
		w.Put(pods[i])
	}
	return pods
}

// request offers the same number of nodes, for the same pods, from each pool.
func (w *world) request(nodes int, pods []*corev1.Pod, pools ...string) guard.Request {
	request := guard.Request{}
	var indexes []int
	for i, pod := range pods {
		request.Pods, indexes = append(request.Pods, guard.PodOf(pod)), append(indexes, i)
	}
	for _, id := range pools {
		node, err := template.New(template.Config{}).Template(w.pool(id))
		if err != nil {
			w.t.Fatal(err)
		}
		request.Options = append(request.Options, guard.Option{Pool: id, Nodes: nodes, Pods: indexes, Template: node})
	}
	return request
}

// grants plays one loop of the autoscaler, and returns the nodes that it gets.
func (w *world) grants(id string, nodes int, pods ...*corev1.Pod) int {
	w.guard.StartLoop()
	allowed := w.guard.Review(w.t.Context(), w.request(nodes, pods, id))
	if synctest.Wait(); len(allowed) == 0 {
		return 0
	}
	return w.guard.Trim(w.pool(id), nodes)
}

// expect asks for nodes from a pool, and checks how many are granted.
func (w *world) expect(when string, want int, id string, nodes int, pods ...*corev1.Pod) {
	w.t.Helper()
	if got := w.grants(id, nodes, pods...); got != want {
		w.t.Errorf("%s: %d of %d nodes were granted, want %d", when, got, nodes, want)
	}
}

// said returns the Events since the last call.
func (w *world) said() []string {
	var events []string
	for len(w.events.Events) > 0 {
		events = append(events, <-w.events.Events)
	}
	return events
}

func (w *world) expectEvents(count int, parts ...string) {
	w.t.Helper()
	events := w.said()
	matching := slices.DeleteFunc(slices.Clone(events), func(event string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(event, part) })
	})
	if len(matching) != count {
		w.t.Errorf("want %d Events with %q, got %q", count, parts, events)
	}
}

func (w *world) expectMetric(name, label string, want float64) {
	w.t.Helper()
	families, err := w.registry.Gather()
	if err != nil {
		w.t.Fatal(err)
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == "nodeweir_guard_"+name && metric.GetLabel()[0].GetValue() == label {
				if got := metric.GetCounter().GetValue(); got != want {
					w.t.Errorf("%s{%s} = %v, want %v", name, label, got, want)
				}
				return
			}
		}
	}
	w.t.Errorf("there is no %s{%s}", name, label)
}

func annotated(pod *corev1.Pod, key, value string) *corev1.Pod {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	return pod
}
