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
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// onePodFits sets up a pod that the guard holds unless something stops it.
func onePodFits(w *world) *corev1.Pod {
	w.Put(ct.Node("n"))
	return w.pending(1, "cpu", "1500m")[0]
}

func TestModes(t *testing.T) {
	scenario(t, "observe", func(w *world) {
		w.guard.Reconfigure(config.Guard{Mode: config.Observe, MaxHold: maxHold})
		w.expect("observing", 1, "a", 1, onePodFits(w))
		w.expectEvents(1, "FitsExistingNode", "Observing only")
		w.expectMetric("nodes_avoided_total", "observe", 1)
		w.expectMetric("nodes_avoided_total", "enforce", 0)
		if w.guard.HoldsPodsFor("n") {
			w.t.Error("a node is kept from scale-down")
		}
	})
	scenario(t, "disabled", func(w *world) {
		w.guard.Reconfigure(config.Guard{Mode: config.Disabled})
		w.expect("disabled", 1, "a", 1, onePodFits(w))
		w.expectEvents(0)
	})
	scenario(t, "paused", func(w *world) {
		pod := onePodFits(w)
		w.paused.Store(true)
		w.expect("paused", 1, "a", 1, pod)
		w.paused.Store(false)
		w.expect("resumed", 0, "a", 1, pod)
	})
	scenario(t, "expander only", func(w *world) {
		w.restartWith(func(c *guard.Config) { c.ExpanderOnly = true })
		pods := append(w.pending(1, "cpu", "1500m"), onePodFits(w))
		request := w.request(2, pods, "a")
		request.Options = append(request.Options, guard.Option{Pool: "unknown", Nodes: 2, Pods: []int{0, 1}})
		if got := w.guard.Review(w.t.Context(), request); len(got) != 2 || !slices.Contains(w.hastened, "a") {
			w.t.Errorf("allowed %q, and hastened %q", got, w.hastened)
		}
		w.expectMetric("nodes_avoided_total", "enforce", 0)
	})
}

type brokenTemplates struct{ guard.Templates }

func (brokenTemplates) Correct(*pool.Pool, *corev1.Node) { panic("a bug") }

type brokenCluster struct{ guard.Cluster }

func (brokenCluster) SawPodsUpTo(string) bool { panic("a bug") }

func TestFailsOpen(t *testing.T) {
	scenario(t, "a broken watch", func(w *world) {
		pod := onePodFits(w)
		w.Break(errors.New("forbidden"))
		w.expect("broken", 1, "a", 1, pod)
		w.expectMetric("fail_open_total", "stale", 1)
		if stale := w.guard.Report().Stale; stale != "forbidden" {
			w.t.Errorf("the report says %q", stale)
		}
		w.Break(nil)
		w.expect("mended", 0, "a", 1, pod)
	})
	scenario(t, "a pod that the watch has not delivered", func(w *world) {
		w.Put(ct.Node("n"))
		pod := ct.Pod("new")
		pod.ResourceVersion = "2"
		w.expect("stalled", 1, "a", 1, pod)
		w.expectMetric("fail_open_total", "stale", 1)
		time.AfterFunc(100*time.Millisecond, func() { w.Put(pod.DeepCopy()) })
		w.expect("merely late", 0, "a", 1, pod)
	})
	scenario(t, "a claim that the API server knows better", func(w *world) {
		claim, pod := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data")
		w.Put(ct.Class(immediate), claim, pod)
		server := &ct.Cluster{}
		for range 10 {
			server.Put(ct.Bind(claim, "a"), claim)
		}
		w.restartWith(func(c *guard.Config) { c.Claims = server })
		w.expect("stalled", 1, "a", 1, pod)
		w.expectMetric("fail_open_total", "stale", 1)
	})
	scenario(t, "a panic", func(w *world) {
		pod := onePodFits(w)
		w.restartWith(func(c *guard.Config) { c.Templates = brokenTemplates{c.Templates} })
		w.expect("panicking", 1, "a", 1, pod)
		w.expectMetric("fail_open_total", "panic", 1)
		w.restartWith(func(c *guard.Config) { c.Cluster = brokenCluster{c.Cluster} })
		w.expect("panicking while it catches up", 1, "a", 1, pod)
		w.expectMetric("fail_open_total", "panic", 1)
		w.restartWith(nil)
		w.expect("the view is unharmed", 0, "a", 1, pod)
	})
	scenario(t, "no time", func(w *world) {
		pod := onePodFits(w)
		var busy sync.WaitGroup
		busy.Go(func() {
			_ = w.scheduler.WithSnapshot(context.Background(), func(*scheduling.Snapshot) error { time.Sleep(time.Minute); return nil })
		})
		w.pass(time.Millisecond)
		asked := time.Now()
		w.expect("blocked", 1, "a", 1, pod)
		if took := time.Since(asked); took >= 5*time.Second {
			w.t.Errorf("the answer took %v, past the autoscaler's deadline", took)
		}
		w.expectMetric("fail_open_total", "timeout", 1)
		busy.Wait()
	})
	scenario(t, "more options than there is time for", func(w *world) {
		pod := onePodFits(w)
		w.restartWith(func(c *guard.Config) { c.Templates = slowTemplates{c.Templates} })
		asked := time.Now()
		allowed := w.guard.Review(w.t.Context(), w.request(1, []*corev1.Pod{pod}, slices.Repeat([]string{"a"}, 100)...))
		if took := time.Since(asked); len(allowed) != 100 || took >= 5*time.Second {
			w.t.Errorf("%d of 100 options were allowed, after %v", len(allowed), took)
		}
	})
}

type slowTemplates struct{ guard.Templates }

func (slowTemplates) Correct(*pool.Pool, *corev1.Node) { time.Sleep(300 * time.Millisecond) }

func TestTrim(t *testing.T) {
	// sixOf leaves two of six pods needing a node.
	sixOf := func(w *world) []*corev1.Pod {
		w.order("a", 4)
		return w.pending(6, "cpu", "1500m")
	}
	scenario(t, "one option balanced over pools, in parallel", func(w *world) {
		w.guard.Review(w.t.Context(), w.request(6, sixOf(w), "a"))
		var granted atomic.Int64
		var calls sync.WaitGroup
		for _, id := range []string{"a", "b", "c"} {
			calls.Go(func() { granted.Add(int64(w.guard.Trim(&pool.Pool{ID: id}, 2))) })
		}
		if calls.Wait(); granted.Load() != 2 {
			w.t.Errorf("granted %d, want 2", granted.Load())
		}
	})
	scenario(t, "pods that spread get a node in each pool", func(w *world) {
		pods := sixOf(w)
		for _, pod := range pods {
			pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{},
			}}
			w.Put(pod)
		}
		w.guard.Review(w.t.Context(), w.request(6, pods, "a"))
		for _, id := range []string{"a", "b", "c"} {
			if got := w.guard.Trim(&pool.Pool{ID: id}, 2); got != 1 {
				w.t.Errorf("pool %s got %d, want 1", id, got)
			}
		}
	})
	scenario(t, "small pods that shun each other share nodes only with others", func(w *world) {
		w.Put(ct.Node("existing"))
		pods := w.pending(6, "cpu", "100m")
		for i, pod := range pods {
			pod.Labels = map[string]string{"app": []string{"x", "y"}[i%2]}
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
			}}}
			w.Put(pod)
		}
		w.expect("with room for one of each", 2, "a", 3, pods...)
	})
	scenario(t, "an option for other pods does not spoil it", func(w *world) {
		request := w.request(6, sixOf(w), "a", "b")
		request.Pods = append(request.Pods, guard.PodOf(annotated(ct.Pod("buffer"), "podtype", "fakepod")))
		request.Options[1].Pods = []int{6}
		for id, want := range map[string]int{"a": 2, "b": 6} {
			w.guard.Review(w.t.Context(), request)
			if got := w.guard.Trim(w.pool(id), 6); got != want {
				w.t.Errorf("pool %s got %d, want %d", id, got, want)
			}
		}
	})
	scenario(t, "not without a verdict since the last Refresh", func(w *world) {
		w.guard.Review(w.t.Context(), w.request(6, sixOf(w), "a"))
		w.guard.StartLoop()
		if got := w.guard.Trim(w.pool("a"), 6); got != 6 {
			w.t.Errorf("got %d, want 6", got)
		}
		w.expectMetric("bypassed_total", "not_consulted", 1)
		if warnings := w.guard.Report().Warnings; len(warnings) != 1 || !strings.Contains(warnings[0].String(), "put grpc first") {
			w.t.Errorf("the report warns of %q", warnings)
		}
	})
	scenario(t, "an autoscaler that ignores a veto", func(w *world) {
		w.expect("vetoed", 0, "a", 1, onePodFits(w))
		if got := w.guard.Trim(w.pool("a"), 1); got != 1 {
			w.t.Errorf("got %d, want 1", got)
		}
		w.expectMetric("bypassed_total", "veto_ignored", 1)
	})
}

func TestSaysEachThingOnce(t *testing.T) {
	scenario(t, "with no request, as the autoscaler takes the nodes for upcoming", func(w *world) {
		w.join(w.order("a", 2), startupTaint)
		w.pending(4, "cpu", "900m")
		w.pass(time.Minute)
		w.expectEvents(4, "FitsWarmingNode")
		w.expectMetric("nodes_avoided_total", "enforce", 2)
	})
	scenario(t, "the same request in every loop", func(w *world) {
		w.join(w.order("a", 3), startupTaint)
		pods := w.pending(3, "cpu", "1500m")
		for range 5 {
			w.expect("held", 0, "a", 3, pods...)
			w.pass(10 * time.Second)
		}
		w.expectEvents(3)
		w.expectMetric("verdicts_total", "veto", 5)
		w.expectMetric("held_pods_total", "FitsWarmingNode", 3)
		w.expectMetric("nodes_avoided_total", "enforce", 3)
		if holds := w.guard.Report().Holds; len(holds) != 3 || holds[0].Reason != guard.FitsWarmingNode || !holds[0].Until.After(time.Now()) {
			w.t.Errorf("the report has %+v", holds)
		}
		if w.pass(time.Hour); len(w.guard.Report().Holds) > 0 {
			w.t.Error("holds are remembered for ever")
		}
	})
}
