package guard_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const fpga = "example.com/fpga"

func TestYoungNodesCountAsWhatTheyWillBe(t *testing.T) {
	lacks := map[string]func(*corev1.Node){
		"a taint":   func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{startupTaint} },
		"a label":   func(n *corev1.Node) { delete(n.Labels, "tier") },
		"a device":  func(n *corev1.Node) { delete(n.Status.Allocatable, fpga) },
		"readiness": func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse },
	}
	for name, spoil := range lacks {
		scenario(t, name, func(w *world) {
			for _, id := range []string{"a", "b"} {
				w.change(id, func(p *pool.Pool) {
					p.Settings.WarmUp = warmUp
					p.Settings.Template.Labels, p.Settings.Template.Allocatable = map[string]string{"tier": "batch"}, ct.Resources(fpga, "1")
				})
			}
			pods := w.pending(4, "cpu", "1500m", fpga, "1")
			for _, pod := range pods {
				pod.Spec.NodeSelector = map[string]string{"tier": "batch"}
				w.Put(pod)
			}
			w.expect("at first", 4, "a", 4, pods...)
			nodes := w.order("a", 3)
			w.expect("three on order", 1, "a", 4, pods...)
			w.expectEvents(3, "FitsComingNode", "pool a")

			for _, node := range nodes {
				node.Labels["tier"], node.Status.Allocatable[fpga] = "batch", ct.Resources(fpga, "1")[fpga]
				spoil(node)
				w.Put(node)
			}
			w.pass(time.Minute)
			w.expect("three warming", 1, "a", 4, pods...)
			w.expectEvents(3, "FitsWarmingNode", "node a-")
			w.restart()
			w.expect("after a restart", 1, "a", 4, pods...)
			w.pass(warmUp - time.Minute)
			w.expect("after warmUp", 4, "b", 4, pods...)
			w.expectMetric("expired_holds_total", "FitsWarmingNode", 3)
		})
	}
}

func TestAPodThatOnceFittedAReadyNode(t *testing.T) {
	for outcome, want := range map[string]int{"lost the room to another": 0, "was left pending beside it": 1} {
		scenario(t, outcome, func(w *world) {
			pod := onePodFits(w)
			w.expect("with room", 0, "a", 1, pod)
			if want == 0 {
				w.Put(ct.On("n", ct.Pod("rival", "cpu", "1500m")))
			}
			w.join(w.order("a", 1), startupTaint)
			w.pass(2 * maxHold)
			w.expect("with a node warming", want, "a", 1, pod)
		})
	}
}

func TestWhatYoungNodesDoNotPromise(t *testing.T) {
	scenario(t, "the room that DaemonSets will take", func(w *world) {
		w.Put(ct.DaemonSet("agent", "cpu", "450m"))
		pods := w.pending(4, "cpu", "450m")
		nodes := w.order("a", 1)
		w.expect("coming", 1, "a", 2, pods...)
		w.join(nodes, startupTaint)
		w.expect("warming", 1, "a", 2, pods...)
	})
	scenario(t, "to lose a taint that an older node keeps", func(w *world) {
		old := w.order("a", 1)
		w.join(old, startupTaint)
		tenant := ct.On(old[0].Name, ct.Pod("tenant"))
		tenant.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		w.Put(tenant)
		w.pass(2 * warmUp)
		w.join(w.order("a", 1), startupTaint)
		w.expect("tainted for good", 1, "b", 1, w.pending(1)...)
	})
	scenario(t, "to lose a declared taint that is named like a node condition", func(w *world) {
		spot := corev1.Taint{Key: "node.kubernetes.io/lifecycle", Value: "spot", Effect: corev1.TaintEffectNoSchedule}
		w.change("a", func(p *pool.Pool) { p.Machine.Taints = []corev1.Taint{spot} })
		nodes, pods := w.order("a", 1), w.pending(1)
		w.expect("coming", 1, "b", 1, pods...)
		w.join(nodes, spot)
		w.expect("young", 1, "b", 1, pods...)
	})
	scenario(t, "to lose a taint that a workload expects", func(w *world) {
		nodes, pods, tenant := w.order("a", 1), w.pending(1), ct.Pod("tenant", fpga, "1")
		w.join(nodes, startupTaint)
		w.expect("with no such workload", 0, "b", 1, pods...)
		tenant.Spec.Tolerations = []corev1.Toleration{{Key: startupTaint.Key, Operator: corev1.TolerationOpExists}}
		w.Put(tenant)
		w.expect("while it waits for a device", 1, "b", 1, pods...)
		w.Put(ct.On(nodes[0].Name, tenant))
		w.expect("once it is on the node", 1, "b", 1, pods...)
	})
	scenario(t, "a zone that the cloud has not chosen", func(w *world) {
		pod := ct.Pod("p")
		pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "a"}
		w.Put(pod)
		w.change("a", func(p *pool.Pool) { p.Machine.Zones = []string{"a", "b"} })
		w.order("a", 1)
		for zone, want := range map[string]int{"": 1, "b": 1, "a": 0} {
			w.change("a", func(p *pool.Pool) { p.Instances[0].Zone = zone })
			w.expect(fmt.Sprintf("zone %q", zone), want, "b", 1, pod)
		}
	})
	for name, spoil := range map[string]func(*pool.Pool){
		"a failed launch": func(p *pool.Pool) { p.Instances[0].LaunchError = &cloud.LaunchError{Code: "SoldOut"} },
		"a failing pool":  func(p *pool.Pool) { p.Instances[0].State, p.FailingSince = cloud.Ordered, time.Now() },
		"an unread pool":  func(p *pool.Pool) { p.Faults = condition.List{condition.New(condition.ReadFailed, "throttled", "")} },
	} {
		scenario(t, name, func(w *world) {
			pods := w.pending(1)
			w.order("a", 1)
			w.expect("on order", 0, "b", 1, pods...)
			w.change("a", spoil)
			w.expect("spoilt", 1, "b", 1, pods...)
		})
	}
}

func TestCredit(t *testing.T) {
	scenario(t, "replacing an instance does not renew it, but a settled node does", func(w *world) {
		for waited := time.Duration(0); waited < warmUp; waited += time.Minute {
			w.change("a", func(p *pool.Pool) { p.Instances = nil })
			w.order("a", 1)
			// A different pod each time, so that only the pool's clock can end the wait.
			pods := w.pending(1, "cpu", fmt.Sprint(100+waited.Minutes(), "m"))
			w.expect(fmt.Sprint("after ", waited), 0, "b", 1, pods...)
			w.pass(time.Minute)
			w.Delete(pods[0])
		}
		pods := w.pending(2, "cpu", "1500m")
		w.change("a", func(p *pool.Pool) { p.Instances = nil })
		nodes := w.order("a", 2)
		w.expect("after warmUp", 2, "b", 2, pods...)
		w.pass(time.Minute)
		w.expect("a minute later", 2, "b", 2, pods...)
		w.join(nodes[:1])
		w.expect("once mended", 0, "b", 2, pods...)
	})
	scenario(t, "a steady stream of orders that are filled keeps it", func(w *world) {
		nodes := w.order("a", 1)
		for i := range 12 {
			w.pass(time.Minute)
			w.join(nodes)
			w.Put(ct.On(nodes[0].Name, ct.Pod(fmt.Sprint("tenant-", i), "cpu", "1500m")))
			nodes = w.order("a", 1)
			pod := w.pending(1, "cpu", "1500m")[0]
			w.expect(fmt.Sprint("order ", i), 0, "b", 1, pod)
			w.Put(ct.On("elsewhere", pod))
		}
	})
	scenario(t, "an instance of unknown age gets it only if nodeweir has just started", func(w *world) {
		pods := w.pending(1)
		w.order("a", 1)
		w.change("a", func(p *pool.Pool) { p.Instances[0].Created = time.Time{} })
		w.expect("its node deleted", 1, "b", 1, pods...)
		w.restart()
		w.expect("booting across a restart", 0, "b", 1, pods...)
		w.pass(warmUp)
		w.expect("after warmUp", 1, "b", 1, pods...)
	})
}

func TestTrueTemplates(t *testing.T) {
	scenario(t, "one node finds out, for good", func(w *world) {
		pods := w.pending(3, "memory", "7500Mi")
		w.expect("at first", 1, "a", 3, pods...)
		nodes := w.order("a", 1)
		w.expect("probe on order", 0, "a", 2, pods[1:]...)
		w.expectEvents(2, "AwaitingProbe", "pool a")
		w.join(nodes)
		w.expect("probe just joined", 0, "a", 3, pods...)
		w.pass(2 * time.Second)
		w.expect("learned", 0, "a", 3, pods...)
		w.expectEvents(3, "Warning NeverFits", "Insufficient memory")

		w.Delete(nodes[0])
		w.change("a", func(p *pool.Pool) { p.Instances = nil })
		w.pass(72 * time.Minute)
		w.restart()
		w.expect("empty again, after a restart", 0, "a", 3, pods...)

		w.change("b", func(p *pool.Pool) {
			p.Machine.Allocatable, p.Machine.MinAllocatable = ct.Resources("memory", "15Gi", "pods", "58"), nil
		})
		if got := w.guard.Review(w.t.Context(), w.request(2, pods, "a", "b")); len(got) != 1 || got[0] != "b" {
			w.t.Errorf("with a larger pool on offer: got %q", got)
		}
		w.change("a", func(p *pool.Pool) { p.Machine.LaunchConfig = "v2" })
		w.expect("a new launch configuration", 1, "a", 3, pods...)
	})
	scenario(t, "a probe that bears the pods out releases the rest", func(w *world) {
		pods := w.pending(3, "memory", "6800Mi")
		w.expect("at first", 1, "a", 3, pods...)
		w.join(w.order("a", 1))
		w.pass(2 * time.Second)
		w.expect("learned", 2, "a", 2, pods[1:]...)
	})
	scenario(t, "sure pods do not wait for a probe", func(w *world) {
		pods := append(w.pending(2, "memory", "7500Mi"), w.pending(3, "cpu", "1500m")...)
		w.expect("mixed", 3, "a", 5, pods...)
	})
	scenario(t, "a DaemonSet that has grown", func(w *world) {
		set := ct.DaemonSet("agent", "memory", "200Mi")
		w.change("a", func(p *pool.Pool) {
			p.Machine.Allocatable, p.Machine.MinAllocatable = ct.Node("").Status.Allocatable, nil
		})
		pod := w.pending(1, "memory", "6700Mi")[0]
		w.Put(set)
		w.expect("as declared", 1, "a", 1, pod)
		w.Put(ct.OwnedBy(set, ct.On("elsewhere", ct.Pod("agent-1", "memory", "300Mi"))))
		w.expect("as it runs", 0, "a", 1, pod)
		pod.Spec.Priority = new(int32(10))
		w.Put(pod)
		w.expect("for a pod that would preempt it", 1, "a", 1, pod)
	})
	scenario(t, "a resource that the autoscaler finds elsewhere than on its template", func(w *world) {
		// A DeviceClass may supply it, or the scheduler's config may ignore it.
		w.Put(ct.Node("n"))
		pods := append(w.pending(1, fpga, "1"), w.pending(1, "cpu", "1500m")...)
		w.expect("alone", 1, "a", 1, pods[0])
		w.expect("beside a pod that is held", 1, "a", 2, pods...)
	})
	scenario(t, "the autoscaler remembers a node from before the pool got a larger type", func(w *world) {
		set := ct.DaemonSet("agent", "memory", "200Mi")
		w.Put(set, ct.OwnedBy(set, ct.On("elsewhere", ct.Pod("agent-1", "memory", "300Mi"))))
		request := w.request(1, w.pending(1, "memory", "6700Mi"), "a")
		request.Options[0].Template = ct.Node("old")
		request.Options[0].Template.Labels[corev1.LabelInstanceTypeStable] = "m5.large"
		if got := w.guard.Review(w.t.Context(), request); len(got) != 0 {
			w.t.Errorf("before the change: allowed %q", got)
		}
		w.change("a", func(p *pool.Pool) {
			p.Machine.LaunchConfig, p.Machine.Type, p.Machine.MinAllocatable = "v2", "m5.xlarge", nil
			p.Machine.Allocatable = ct.Resources("cpu", "3920m", "memory", "15Gi", "pods", "110")
		})
		if got := w.guard.Review(w.t.Context(), request); len(got) != 1 {
			w.t.Error("the pool is still ruled out")
		}
	})
	scenario(t, "pods that never fit have crowded a real need out of the option", func(w *world) {
		nodes := w.order("a", 1)
		w.join(nodes)
		w.Put(ct.On(nodes[0].Name, ct.Pod("tenant", "cpu", "1900m")))
		w.pass(2 * time.Second)
		huge := w.pending(3, "memory", "7500Mi")
		w.expect("alone", 0, "a", 3, huge...)
		w.pending(1, "cpu", "500m")
		w.expect("with a small pod left out", 1, "a", 3, huge...)
	})
}
