package guard_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/pool"
)

func (w *world) empty(id string, nodes []*corev1.Node) {
	w.change(id, func(p *pool.Pool) { p.Instances = nil })
	for _, node := range nodes {
		w.Delete(node)
	}
}

func (w *world) fill(id string) { w.change(id, func(p *pool.Pool) { p.Max = 0 }) }

func TestANodeThatHasWorkedIsNotWaitedFor(t *testing.T) {
	for _, key := range []string{corev1.TaintNodeDiskPressure, "example.com/interrupted"} {
		for _, restart := range []bool{false, true} {
			scenario(t, key, func(w *world) {
				nodes := w.order("a", 1)
				w.join(nodes)
				w.pass(20 * time.Second)
				if w.join(nodes, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}); restart {
					w.restart()
				}
				w.expect("its pod is pending again", 1, "a", 1, w.pending(1, "cpu", "1500m")...)
			})
		}
	}
}

func TestNoVetoContradictsThePoolsNodes(t *testing.T) {
	scenario(t, "a DaemonSet that stays pending beside node-sized pods", func(w *world) {
		set, nodes := ct.DaemonSet("agent", "cpu", "870m"), w.order("a", 1)
		w.join(nodes)
		w.Put(set, ct.On(nodes[0].Name, ct.Pod("tenant", "cpu", "1800m")), ct.OwnedBy(set, ct.On("elsewhere", ct.Pod("agent-1", "cpu", "870m"))))
		pods := w.pending(1, "cpu", "1800m")
		w.pass(time.Minute)
		w.expect("as the pool's node runs", 1, "a", 1, pods...)

		nodes = w.order("a", 1)
		w.join(nodes)
		w.Put(ct.OwnedBy(set, ct.On(nodes[0].Name, ct.Pod("agent-2", "cpu", "870m"))))
		w.expect("once the agent has won a newer node", 0, "a", 1, pods...)
	})
}

func TestADaemonSetThatIsAddedToAnEmptyPool(t *testing.T) {
	scenario(t, "keeps no pod from it until a node has run it", func(w *world) {
		w.fill("b")
		nodes := w.order("a", 1)
		w.join(nodes)
		w.pass(time.Minute)
		w.empty("a", nodes)
		set := ct.DaemonSet("agent", "cpu", "870m")
		w.Put(set)
		expectCPU := func(when, want string) {
			w.pass(5 * time.Second)
			if node, _ := w.templates.Template(w.pool("a")); node.Status.Allocatable.Cpu().String() != want {
				w.t.Errorf("%s: the template has %s CPU, want %s", when, node.Status.Allocatable.Cpu(), want)
			}
		}
		w.pending(1, "cpu", "500m")
		expectCPU("with a pod that fits beside it", "1930m")
		pods := w.pending(1, "cpu", "1800m")
		expectCPU("with one that does not", "2800m")
		w.expect("for that pod", 1, "a", 1, pods...)

		nodes = w.order("a", 1)
		w.join(nodes)
		w.Put(ct.OwnedBy(set, ct.On(nodes[0].Name, ct.Pod("agent-1", "cpu", "870m"))))
		expectCPU("once the DaemonSet has won a node", "1930m")
		w.expect("after that", 0, "a", 1, pods...)
	})
}

func TestAPoolOfUselessNodes(t *testing.T) {
	scenario(t, "gets one node to try, at growing intervals", func(w *world) {
		w.fill("b")
		pods := w.pending(3, "cpu", "1500m")
		nodes := w.order("a", 3)
		for _, backoff := range []time.Duration{15 * time.Minute, 30 * time.Minute} {
			w.join(nodes, startupTaint)
			w.pass(warmUp - time.Second)
			w.expect("while it may be starting", 0, "a", 3, pods...)
			w.pass(2 * time.Second)
			w.empty("a", nodes)
			w.pass(backoff - time.Minute)
			w.restart()
			w.expect("in the backoff", 0, "a", 3, pods...)
			w.pass(2 * time.Minute)
			w.expect("after it", 1, "a", 3, pods...)
			nodes = w.order("a", 1)
			w.expect("with the node on order", 0, "a", 2, pods[1:]...)
		}
		w.join(nodes)
		w.expect("once mended", 2, "a", 2, pods[1:]...)
	})
	scenario(t, "gets none while another pool can serve", func(w *world) {
		nodes := w.order("a", 1)
		w.join(nodes, startupTaint)
		w.pass(warmUp + time.Second)
		w.empty("a", nodes)
		pods := w.pending(1, "cpu", "1500m")
		w.pass(time.Hour)
		w.expect("its turn", 0, "a", 1, pods...)
		w.expect("the other's", 1, "b", 1, pods...)
	})
}

// The autoscaler alone turns to another pool a minute after a node is Ready.
func TestASlowNodeIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*world)
		want    int
	}{
		"not if another pool may be quicker": {func(*world) {}, 1},
		"if no other can grow":               {func(w *world) { w.fill("b") }, 0},
		"if warmUp says so":                  {func(w *world) { w.change("a", func(p *pool.Pool) { p.Settings.WarmUp = warmUp }) }, 0},
		"if the other is slow too": {func(w *world) {
			nodes := w.order("b", 1)
			w.join(nodes, startupTaint)
			w.pass(2 * time.Minute)
			w.join(nodes)
			w.pass(time.Minute)
			w.empty("b", nodes)
		}, 0},
	} {
		scenario(t, name, func(w *world) {
			c.prepare(w)
			pods := w.pending(1, "cpu", "1500m")
			w.join(w.order("a", 1), startupTaint)
			w.pass(65 * time.Second)
			w.expect("after a minute", 0, "b", 1, pods...)
			w.pass(15 * time.Second)
			w.expect("a little later", c.want, "b", 1, pods...)
		})
	}
}

func TestAnAlternativeIsAPoolThatAWaitingPodCouldUse(t *testing.T) {
	other := func(change func(*pool.Pool)) func(*world, *corev1.Pod) {
		return func(w *world, _ *corev1.Pod) { w.change("b", change) }
	}
	for name, c := range map[string]struct {
		prepare func(*world, *corev1.Pod)
		want    bool
	}{
		"its like":             {other(func(*pool.Pool) {}), true},
		"smaller, but not too": {other(func(p *pool.Pool) { p.Machine.Allocatable = ct.Resources("cpu", "1", "pods", "9") }), true},
		"too small":            {other(func(p *pool.Pool) { p.Machine.Allocatable = ct.Resources("cpu", "100m", "pods", "9") }), false},
		"with a taint":         {other(func(p *pool.Pool) { p.Machine.Taints = []corev1.Taint{startupTaint} }), false},
		"full":                 {other(func(p *pool.Pool) { p.Max = 0 }), false},
		"backed off":           {other(func(p *pool.Pool) { p.FailedAt = time.Now().Add(-time.Minute) }), false},
		"while it cannot see":  {func(w *world, _ *corev1.Pod) { w.Break(errors.New("forbidden")) }, false},
		"that it does not select": {func(w *world, pod *corev1.Pod) {
			w.change("a", func(p *pool.Pool) { p.Machine.Labels = map[string]string{"team": "a"} })
			pod.Spec.NodeSelector = map[string]string{"team": "a"}
		}, false},
		"in another zone than its volume": {func(w *world, pod *corev1.Pod) {
			claim := ct.Claim("data", immediate)
			w.change("b", func(p *pool.Pool) { p.Machine.Zones = []string{"b"} })
			w.Put(ct.Bind(claim, "a"), claim, ct.Mounting(pod, "data"))
		}, false},
	} {
		scenario(t, name, func(w *world) {
			pod := ct.Pod("p", "cpu", "500m")
			c.prepare(w, pod)
			w.Put(pod)
			w.order("a", 1)
			if w.pass(5 * time.Second); w.guard.HasAlternative("a") != c.want {
				w.t.Errorf("got %t", !c.want)
			}
		})
	}
}

func TestBalancingDealsNothingToAVetoedPool(t *testing.T) {
	scenario(t, "and is kept from it for one loop", func(w *world) {
		w.change("b", func(p *pool.Pool) { p.Machine.MinAllocatable = nil })
		nodes := w.order("a", 1)
		w.join(nodes)
		w.Put(ct.On(nodes[0].Name, ct.Pod("tenant", "cpu", "1900m")))
		if got := w.guard.Review(w.t.Context(), w.request(2, w.pending(2, "memory", "7500Mi"), "a", "b")); len(got) != 1 {
			w.t.Fatalf("allowed %q", got)
		}
		if a, b := w.guard.Trim(w.pool("a"), 1), w.guard.Trim(w.pool("b"), 1); a != 0 || b != 1 {
			w.t.Errorf("granted %d and %d, want 0 and 1", a, b)
		}
		for _, want := range []bool{true, false} {
			if w.guard.StartLoop(); w.guard.VetoedLastLoop("a") != want || w.guard.VetoedLastLoop("b") {
				w.t.Errorf("a is ruled out: %t, want %t", w.guard.VetoedLastLoop("a"), want)
			}
		}
	})
}

func TestADrainingPodDoesNotBlockItsReplacement(t *testing.T) {
	scenario(t, "anti-affinity within a zone", func(w *world) {
		draining, leaving := ct.Node("draining"), ct.On("draining", ct.Pod("leaving", "cpu", "1500m"))
		draining.Spec.Taints = []corev1.Taint{{Key: cluster.DeletionTaint, Effect: corev1.TaintEffectNoSchedule}}
		leaving.Labels = map[string]string{"app": "db"}
		leaving.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: leaving.Labels}},
		}}}
		w.Put(draining, leaving)
		w.expect("the one free node is the replacement's", 1, "a", 1, onePodFits(w))
	})
}

func TestObservingKeepsNobodyWaiting(t *testing.T) {
	scenario(t, "a slow verdict", func(w *world) {
		w.guard.Reconfigure(config.Guard{Mode: config.Observe, MaxHold: maxHold})
		unseen := ct.Pod("new")
		unseen.ResourceVersion = "1000"
		asked := time.Now()
		if w.expect("observing", 1, "a", 1, unseen); time.Since(asked) > 0 {
			w.t.Errorf("the autoscaler waited %v", time.Since(asked))
		}
		w.pass(2 * time.Second)
		w.expectMetric("fail_open_total", "stale", 1)
	})
}
