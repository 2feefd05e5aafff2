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

func (f *fixture) empty(id string, nodes []*corev1.Node) {
	f.change(id, func(p *pool.Pool) { p.Instances = nil })
	for _, node := range nodes {
		f.Delete(node)
	}
}

func (f *fixture) fill(id string) { f.change(id, func(p *pool.Pool) { p.Max = 0 }) }

func TestANodeThatHasWorkedIsNotWaitedFor(t *testing.T) {
	for _, key := range []string{corev1.TaintNodeDiskPressure, "example.com/interrupted"} {
		for _, restart := range []bool{false, true} {
			scenario(t, key, func(f *fixture) {
				nodes := f.order("a", 1)
				f.register(nodes)
				f.advance(20 * time.Second)
				if f.register(nodes, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}); restart {
					f.restart()
				}
				f.expect("its pod is pending again", 1, "a", 1, f.pending(1, "cpu", "1500m")...)
			})
		}
	}
}

func TestNoVetoContradictsThePoolsNodes(t *testing.T) {
	scenario(t, "a DaemonSet that stays pending beside node-sized pods", func(f *fixture) {
		set, nodes := ct.DaemonSet("agent", "cpu", "870m"), f.order("a", 1)
		f.register(nodes)
		f.Put(set, ct.On(nodes[0].Name, ct.Pod("workload", "cpu", "1800m")), ct.OwnedBy(set, ct.On("elsewhere", ct.Pod("agent-1", "cpu", "870m"))))
		pods := f.pending(1, "cpu", "1800m")
		f.advance(time.Minute)
		f.expect("as the pool's node runs", 1, "a", 1, pods...)

		nodes = f.order("a", 1)
		f.register(nodes)
		f.Put(ct.OwnedBy(set, ct.On(nodes[0].Name, ct.Pod("agent-2", "cpu", "870m"))))
		f.expect("once the agent has won a newer node", 0, "a", 1, pods...)
	})
}

func TestADaemonSetThatIsAddedToAnEmptyPool(t *testing.T) {
	scenario(t, "keeps no pod from it until a node has run it", func(f *fixture) {
		f.fill("b")
		nodes := f.order("a", 1)
		f.register(nodes)
		f.advance(time.Minute)
		f.empty("a", nodes)
		set := ct.DaemonSet("agent", "cpu", "870m")
		f.Put(set)
		expectCPU := func(when, want string) {
			f.advance(5 * time.Second)
			if node, _ := f.templates.Template(f.pool("a")); node.Status.Allocatable.Cpu().String() != want {
				f.t.Errorf("%s: the template has %s CPU, want %s", when, node.Status.Allocatable.Cpu(), want)
			}
		}
		f.pending(1, "cpu", "500m")
		expectCPU("with a pod that fits beside it", "1930m")
		pods := f.pending(1, "cpu", "1800m")
		expectCPU("with one that does not", "2800m")
		f.expect("for that pod", 1, "a", 1, pods...)

		nodes = f.order("a", 1)
		f.register(nodes)
		f.Put(ct.OwnedBy(set, ct.On(nodes[0].Name, ct.Pod("agent-1", "cpu", "870m"))))
		expectCPU("once the DaemonSet has won a node", "1930m")
		f.expect("after that", 0, "a", 1, pods...)
	})
}

func TestAPoolOfUselessNodes(t *testing.T) {
	scenario(t, "gets one node to try, at growing intervals", func(f *fixture) {
		f.fill("b")
		pods := f.pending(3, "cpu", "1500m")
		nodes := f.order("a", 3)
		for _, backoff := range []time.Duration{15 * time.Minute, 30 * time.Minute} {
			f.register(nodes, startupTaint)
			f.advance(warmUp - time.Second)
			f.expect("while it may be starting", 0, "a", 3, pods...)
			f.advance(2 * time.Second)
			f.empty("a", nodes)
			f.advance(backoff - time.Minute)
			f.restart()
			f.expect("in the backoff", 0, "a", 3, pods...)
			f.advance(2 * time.Minute)
			f.expect("after it", 1, "a", 3, pods...)
			nodes = f.order("a", 1)
			f.expect("with the node on order", 0, "a", 2, pods[1:]...)
		}
		f.register(nodes)
		f.expect("once repaired", 2, "a", 2, pods[1:]...)
	})
	scenario(t, "gets none while another pool can serve", func(f *fixture) {
		nodes := f.order("a", 1)
		f.register(nodes, startupTaint)
		f.advance(warmUp + time.Second)
		f.empty("a", nodes)
		pods := f.pending(1, "cpu", "1500m")
		f.advance(time.Hour)
		f.expect("its turn", 0, "a", 1, pods...)
		f.expect("the other's", 1, "b", 1, pods...)
	})
}

// The autoscaler alone turns to another pool a minute after a node is Ready.
func TestASlowNodeIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*fixture)
		want    int
	}{
		"not if another pool may be quicker": {func(*fixture) {}, 1},
		"if no other can grow":               {func(f *fixture) { f.fill("b") }, 0},
		"if warmUp says so":                  {func(f *fixture) { f.change("a", func(p *pool.Pool) { p.Settings.WarmUp = warmUp }) }, 0},
		"if the other is slow too": {func(f *fixture) {
			nodes := f.order("b", 1)
			f.register(nodes, startupTaint)
			f.advance(2 * time.Minute)
			f.register(nodes)
			f.advance(time.Minute)
			f.empty("b", nodes)
		}, 0},
	} {
		scenario(t, name, func(f *fixture) {
			c.prepare(f)
			pods := f.pending(1, "cpu", "1500m")
			f.register(f.order("a", 1), startupTaint)
			f.advance(65 * time.Second)
			f.expect("after a minute", 0, "b", 1, pods...)
			f.advance(15 * time.Second)
			f.expect("a little later", c.want, "b", 1, pods...)
		})
	}
}

func TestAnAlternativeIsAPoolThatAWaitingPodCouldUse(t *testing.T) {
	other := func(change func(*pool.Pool)) func(*fixture, *corev1.Pod) {
		return func(f *fixture, _ *corev1.Pod) { f.change("b", change) }
	}
	for name, c := range map[string]struct {
		prepare func(*fixture, *corev1.Pod)
		want    bool
	}{
		"an equal pool":        {other(func(*pool.Pool) {}), true},
		"smaller, but not too": {other(func(p *pool.Pool) { p.MachineSpec.Allocatable = ct.Resources("cpu", "1", "pods", "9") }), true},
		"too small":            {other(func(p *pool.Pool) { p.MachineSpec.Allocatable = ct.Resources("cpu", "100m", "pods", "9") }), false},
		"with a taint":         {other(func(p *pool.Pool) { p.MachineSpec.Taints = []corev1.Taint{startupTaint} }), false},
		"full":                 {other(func(p *pool.Pool) { p.Max = 0 }), false},
		"backed off":           {other(func(p *pool.Pool) { p.FailedAt = time.Now().Add(-time.Minute) }), false},
		"while it cannot see":  {func(f *fixture, _ *corev1.Pod) { f.Break(errors.New("forbidden")) }, false},
		"that it does not select": {func(f *fixture, pod *corev1.Pod) {
			f.change("a", func(p *pool.Pool) { p.MachineSpec.Labels = map[string]string{"team": "a"} })
			pod.Spec.NodeSelector = map[string]string{"team": "a"}
		}, false},
		"in another zone than its volume": {func(f *fixture, pod *corev1.Pod) {
			claim := ct.Claim("data", immediate)
			f.change("b", func(p *pool.Pool) { p.MachineSpec.Zones = []string{"b"} })
			f.Put(ct.Bind(claim, "a"), claim, ct.Mounting(pod, "data"))
		}, false},
	} {
		scenario(t, name, func(f *fixture) {
			pod := ct.Pod("p", "cpu", "500m")
			c.prepare(f, pod)
			f.Put(pod)
			f.order("a", 1)
			if f.advance(5 * time.Second); f.guard.HasAlternative("a") != c.want {
				f.t.Errorf("got %t", !c.want)
			}
		})
	}
}

func TestBalancingGivesNothingToAVetoedPool(t *testing.T) {
	scenario(t, "and is kept from it for one loop", func(f *fixture) {
		f.change("b", func(p *pool.Pool) { p.MachineSpec.MinAllocatable = nil })
		nodes := f.order("a", 1)
		f.register(nodes)
		f.Put(ct.On(nodes[0].Name, ct.Pod("workload", "cpu", "1900m")))
		if got := f.guard.Review(f.t.Context(), f.request(2, f.pending(2, "memory", "7500Mi"), "a", "b")); len(got) != 1 {
			f.t.Fatalf("allowed %q", got)
		}
		if a, b := f.guard.Trim(f.pool("a"), 1), f.guard.Trim(f.pool("b"), 1); a != 0 || b != 1 {
			f.t.Errorf("granted %d and %d, want 0 and 1", a, b)
		}
		for _, want := range []bool{true, false} {
			if f.guard.StartLoop(); f.guard.ReportAsFull("a") != want || f.guard.ReportAsFull("b") {
				f.t.Errorf("a is ruled out: %t, want %t", f.guard.ReportAsFull("a"), want)
			}
		}
	})
}

func TestADrainingPodDoesNotBlockTheRecreatedPod(t *testing.T) {
	scenario(t, "anti-affinity within a zone", func(f *fixture) {
		draining, leaving := ct.Node("draining"), ct.On("draining", ct.Pod("leaving", "cpu", "1500m"))
		draining.Spec.Taints = []corev1.Taint{{Key: cluster.DeletionTaint, Effect: corev1.TaintEffectNoSchedule}}
		leaving.Labels = map[string]string{"app": "db"}
		leaving.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: leaving.Labels}},
		}}}
		f.Put(draining, leaving)
		f.expect("the one free node is the recreated pod's", 1, "a", 1, onePodFits(f))
	})
}

func TestObservingKeepsNobodyWaiting(t *testing.T) {
	scenario(t, "a slow verdict", func(f *fixture) {
		f.guard.Reconfigure(config.Guard{Mode: config.Observe, MaxHold: maxHold})
		unseen := ct.Pod("new")
		unseen.ResourceVersion = "1000"
		asked := time.Now()
		if f.expect("observing", 1, "a", 1, unseen); time.Since(asked) > 0 {
			f.t.Errorf("the autoscaler waited %v", time.Since(asked))
		}
		f.advance(2 * time.Second)
		f.expectMetric("fail_open_total", "stale", 1)
	})
}
