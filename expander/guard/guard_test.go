package guard_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// onePodFits sets up a pod that the guard holds unless something stops it.
func onePodFits(f *fixture) *corev1.Pod {
	f.Put(ct.Node("n"))
	return f.pending(1, "cpu", "1500m")[0]
}

func TestModes(t *testing.T) {
	scenario(t, "observe", func(f *fixture) {
		f.guard.Reconfigure(config.Guard{Mode: config.Observe, MaxHold: maxHold})
		f.expect("observing", 1, "a", 1, onePodFits(f))
		f.expectEvents(1, "FitsExistingNode", "Observing only")
		f.expectMetric("nodes_avoided_total", "observe", 0)
		f.order("a", 1)
		f.advance(10 * time.Second)
		f.expectMetric("nodes_avoided_total", "observe", 1)
		f.expectMetric("nodes_avoided_total", "enforce", 0)
		if f.guard.HoldsPodsFor("n") {
			f.t.Error("a node is kept from scale-down")
		}
	})
	scenario(t, "observe, while the autoscaler buys eight nodes for two pods", func(f *fixture) {
		f.guard.Reconfigure(config.Guard{Mode: config.Observe, MaxHold: maxHold})
		pods := f.pending(2, "cpu", "1500m")
		for range 4 {
			f.expect("observing", 2, "a", 2, pods...)
			f.advance(0)
			f.register(f.order("a", 2), startupTaint)
			f.advance(10 * time.Second)
		}
		f.order("a", 3) // Someone else's nodes.
		f.advance(10 * time.Second)
		f.expectMetric("nodes_avoided_total", "observe", 6)
	})
	scenario(t, "disabled", func(f *fixture) {
		f.guard.Reconfigure(config.Guard{Mode: config.Disabled})
		f.expect("disabled", 1, "a", 1, onePodFits(f))
		f.expectEvents(0)
	})
	scenario(t, "paused", func(f *fixture) {
		pod := onePodFits(f)
		f.paused.Store(true)
		f.expect("paused", 1, "a", 1, pod)
		f.paused.Store(false)
		f.expect("resumed", 0, "a", 1, pod)
	})
	scenario(t, "expander only", func(f *fixture) {
		f.restartWith(func(c *guard.Config) { c.ExpanderOnly = true })
		pods := append(f.pending(1, "cpu", "1500m"), onePodFits(f))
		request := f.request(2, pods, "a")
		request.Options = append(request.Options, guard.Option{PoolID: "unknown", RequestedNodes: 2, Pods: []int{0, 1}})
		if got := f.guard.Review(f.t.Context(), request); len(got) != 2 || !slices.Contains(f.polled, "a") {
			f.t.Errorf("allowed %q, and polled %q", got, f.polled)
		}
		f.expectMetric("nodes_avoided_total", "enforce", 0)
	})
}

type brokenTemplates struct{ guard.Templates }

func (brokenTemplates) ApplyLearned(*pool.Pool, *corev1.Node) { panic("a bug") }

type brokenCluster struct{ guard.Cluster }

func (brokenCluster) SawPodsUpTo(string) bool { panic("a bug") }

func TestFailsOpen(t *testing.T) {
	scenario(t, "a broken watch", func(f *fixture) {
		pod := onePodFits(f)
		f.Break(errors.New("forbidden"))
		f.expect("broken", 1, "a", 1, pod)
		f.expectMetric("fail_open_total", "stale", 1)
		if stale := f.guard.Report().Stale; stale != "forbidden" {
			f.t.Errorf("the report says %q", stale)
		}
		f.Break(nil)
		f.expect("repaired", 0, "a", 1, pod)
	})
	scenario(t, "a pod that the watch has not delivered", func(f *fixture) {
		f.Put(ct.Node("n"))
		pod := ct.Pod("new")
		pod.ResourceVersion = "2"
		f.expect("stalled", 1, "a", 1, pod)
		f.expectMetric("fail_open_total", "stale", 1)
		time.AfterFunc(100*time.Millisecond, func() { f.Put(pod.DeepCopy()) })
		f.expect("merely late", 0, "a", 1, pod)
	})
	scenario(t, "a claim that the API server knows better", func(f *fixture) {
		claim, pod := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data")
		f.Put(ct.Class(immediate), claim, pod)
		server := &ct.Cluster{}
		for range 10 {
			server.Put(ct.Bind(claim, "a"), claim)
		}
		f.restartWith(func(c *guard.Config) { c.Claims = server })
		f.expect("stalled", 1, "a", 1, pod)
		f.expectMetric("fail_open_total", "stale", 1)
	})
	scenario(t, "a panic", func(f *fixture) {
		pod := onePodFits(f)
		f.restartWith(func(c *guard.Config) { c.Templates = brokenTemplates{c.Templates} })
		f.expect("panicking", 1, "a", 1, pod)
		f.expectMetric("fail_open_total", "panic", 1)
		f.restartWith(func(c *guard.Config) { c.Cluster = brokenCluster{c.Cluster} })
		f.expect("panicking while it catches up", 1, "a", 1, pod)
		f.expectMetric("fail_open_total", "panic", 1)
		f.restartWith(nil)
		f.expect("the snapshot is unharmed", 0, "a", 1, pod)
	})
	scenario(t, "no time", func(f *fixture) {
		pod := onePodFits(f)
		var busy sync.WaitGroup
		busy.Go(func() {
			_ = f.scheduler.WithSnapshot(context.Background(), func(*scheduling.Snapshot) error { time.Sleep(time.Minute); return nil })
		})
		f.advance(time.Millisecond)
		asked := time.Now()
		f.expect("blocked", 1, "a", 1, pod)
		if took := time.Since(asked); took >= 5*time.Second {
			f.t.Errorf("the answer took %v, past the autoscaler's deadline", took)
		}
		f.expectMetric("fail_open_total", "timeout", 1)
		busy.Wait()
	})
	scenario(t, "a verdict that is not finished starts no timer", func(f *fixture) {
		pod := onePodFits(f)
		f.restartWith(func(c *guard.Config) { c.Templates = slowTemplates{c.Templates} })
		f.guard.Review(f.t.Context(), f.request(1, []*corev1.Pod{pod}, slices.Repeat([]string{"a"}, 100)...))
		f.expectMetric("fail_open_total", "timeout", 1)
		f.advance(maxHold)
		f.expect("its first hold", 0, "a", 1, pod)
	})
	scenario(t, "more options than there is time for", func(f *fixture) {
		pod := onePodFits(f)
		f.restartWith(func(c *guard.Config) { c.Templates = slowTemplates{c.Templates} })
		asked := time.Now()
		allowed := f.guard.Review(f.t.Context(), f.request(1, []*corev1.Pod{pod}, slices.Repeat([]string{"a"}, 100)...))
		if took := time.Since(asked); len(allowed) != 100 || took >= 5*time.Second {
			f.t.Errorf("%d of 100 options were allowed, after %v", len(allowed), took)
		}
	})
}

type slowTemplates struct{ guard.Templates }

func (slowTemplates) ApplyLearned(*pool.Pool, *corev1.Node) { time.Sleep(300 * time.Millisecond) }

func TestTrim(t *testing.T) {
	// sixOf leaves two of six pods needing a node.
	sixOf := func(f *fixture) []*corev1.Pod {
		f.order("a", 4)
		return f.pending(6, "cpu", "1500m")
	}
	scenario(t, "one option balanced over pools, in parallel", func(f *fixture) {
		f.guard.Review(f.t.Context(), f.request(6, sixOf(f), "a"))
		var granted atomic.Int64
		var calls sync.WaitGroup
		for _, id := range []string{"a", "b", "c"} {
			calls.Go(func() { granted.Add(int64(f.guard.Trim(&pool.Pool{ID: id}, 2))) })
		}
		if calls.Wait(); granted.Load() != 2 {
			f.t.Errorf("granted %d, want 2", granted.Load())
		}
	})
	scenario(t, "a zero-or-max pool is not reported as trimmed, and does not lessen another's trim", func(f *fixture) {
		f.change("b", func(p *pool.Pool) { p.MachineSpec.Options = config.AutoscalingOptions{ZeroOrMaxNodeScaling: new(true)} })
		pods := sixOf(f)
		f.guard.Review(f.t.Context(), f.request(6, pods, "b"))
		f.expectMetric("verdicts_total", "trim", 0)
		f.expectMetric("nodes_avoided_total", "enforce", 0)

		f.guard.Review(f.t.Context(), f.request(6, pods, "a", "b"))
		if got := f.guard.Trim(f.pool("a"), 6); got != 2 {
			f.t.Errorf("granted %d, want 2", got)
		}
	})
	scenario(t, "small pods that have anti-affinity share nodes only with others", func(f *fixture) {
		f.Put(ct.Node("existing"))
		pods := f.pending(6, "cpu", "100m")
		for i, pod := range pods {
			pod.Labels = map[string]string{"app": []string{"x", "y"}[i%2]}
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
			}}}
			f.Put(pod)
		}
		f.expect("with room for one of each", 2, "a", 3, pods...)
	})
	scenario(t, "an option for other pods does not damage it", func(f *fixture) {
		request := f.request(6, sixOf(f), "a", "b")
		request.Pods = append(request.Pods, guard.PodOf(annotated(ct.Pod("buffer"), "podtype", "fakepod")))
		request.Options[1].Pods = []int{6}
		for id, want := range map[string]int{"a": 2, "b": 6} {
			f.guard.Review(f.t.Context(), request)
			if got := f.guard.Trim(f.pool(id), 6); got != want {
				f.t.Errorf("pool %s got %d, want %d", id, got, want)
			}
		}
	})
	scenario(t, "not without a verdict since the last Refresh", func(f *fixture) {
		f.guard.Review(f.t.Context(), f.request(6, sixOf(f), "a"))
		f.guard.StartLoop()
		if got := f.guard.Trim(f.pool("a"), 6); got != 6 {
			f.t.Errorf("got %d, want 6", got)
		}
		f.expectMetric("bypassed_total", "not_consulted", 1)
		if warnings := f.guard.Report().Warnings; len(warnings) != 1 || !strings.Contains(warnings[0].String(), "put grpc first") {
			f.t.Errorf("the report warns of %q", warnings)
		}
	})
	scenario(t, "an autoscaler that ignores a veto", func(f *fixture) {
		f.expect("vetoed", 0, "a", 1, onePodFits(f))
		if got := f.guard.Trim(f.pool("a"), 1); got != 1 {
			f.t.Errorf("got %d, want 1", got)
		}
		f.expectMetric("bypassed_total", "veto_ignored", 1)
	})
}

func TestReportsEachHoldOnce(t *testing.T) {
	scenario(t, "with no request, as the autoscaler takes the nodes for upcoming", func(f *fixture) {
		f.register(f.order("a", 2), startupTaint)
		f.pending(4, "cpu", "900m")
		f.advance(time.Minute)
		f.expectEvents(4, "FitsWarmingNode")
		f.expectMetric("nodes_avoided_total", "enforce", 2)
	})
	scenario(t, "a pod that opts out, since the autoscaler waits for the node all the same", func(f *fixture) {
		f.register(f.order("a", 1), startupTaint)
		pod := f.pending(1, "cpu", "900m")[0]
		annotated(pod, cluster.OptOutAnnotation, "false")
		f.Put(pod)
		f.advance(time.Minute)
		f.expectEvents(1, "FitsWarmingNode")
	})
	scenario(t, "the same request in every loop", func(f *fixture) {
		f.register(f.order("a", 3), startupTaint)
		pods := f.pending(3, "cpu", "1500m")
		for range 5 {
			f.expect("held", 0, "a", 3, pods...)
			f.advance(10 * time.Second)
		}
		f.expectEvents(3)
		f.expectMetric("verdicts_total", "veto", 5)
		f.expectMetric("held_pods_total", "FitsWarmingNode", 3)
		f.expectMetric("nodes_avoided_total", "enforce", 3)
		if holds := f.guard.Report().Holds; len(holds) != 3 || holds[0].Reason != guard.FitsWarmingNode || !holds[0].Until.After(time.Now()) {
			f.t.Errorf("the report has %+v", holds)
		}
		if f.advance(time.Hour); len(f.guard.Report().Holds) > 0 {
			f.t.Error("holds are remembered for ever")
		}
	})
}
