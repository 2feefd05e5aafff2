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

func TestUpcomingNodesCountAsWhatTheyWillBe(t *testing.T) {
	lacks := map[string]func(*corev1.Node){
		"a taint":   func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{startupTaint} },
		"a label":   func(n *corev1.Node) { delete(n.Labels, "tier") },
		"a device":  func(n *corev1.Node) { delete(n.Status.Allocatable, fpga) },
		"readiness": func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse },
	}
	for name, damage := range lacks {
		scenario(t, name, func(f *fixture) {
			for _, id := range []string{"a", "b"} {
				f.change(id, func(p *pool.Pool) {
					p.Settings.WarmUp = warmUp
					p.Settings.Template.Labels, p.Settings.Template.Allocatable = map[string]string{"tier": "batch"}, ct.Resources(fpga, "1")
				})
			}
			pods := f.pending(4, "cpu", "1500m", fpga, "1")
			for _, pod := range pods {
				pod.Spec.NodeSelector = map[string]string{"tier": "batch"}
				f.Put(pod)
			}
			f.expect("at first", 4, "a", 4, pods...)
			nodes := f.order("a", 3)
			f.expect("three on order", 1, "a", 4, pods...)
			f.expectEvents(3, "FitsComingNode", "pool a")

			for _, node := range nodes {
				node.Labels["tier"], node.Status.Allocatable[fpga] = "batch", ct.Resources(fpga, "1")[fpga]
				damage(node)
				f.Put(node)
			}
			f.advance(time.Minute)
			f.expect("three warming", 1, "a", 4, pods...)
			f.expectEvents(3, "FitsWarmingNode", "node a-")
			f.restart()
			f.expect("after a restart", 1, "a", 4, pods...)
			f.advance(warmUp - time.Minute)
			f.expect("after warmUp", 4, "b", 4, pods...)
			f.expectMetric("expired_holds_total", "FitsWarmingNode", 3)
		})
	}
}

func TestAPodThatOnceFittedAReadyNode(t *testing.T) {
	for outcome, want := range map[string]int{"lost the room to another": 0, "was left pending beside it": 1} {
		scenario(t, outcome, func(f *fixture) {
			pod := onePodFits(f)
			f.expect("with room", 0, "a", 1, pod)
			if want == 0 {
				f.Put(ct.On("n", ct.Pod("competitor", "cpu", "1500m")))
			}
			f.register(f.order("a", 1), startupTaint)
			f.advance(2 * maxHold)
			f.expect("with a node warming", want, "a", 1, pod)
		})
	}
}

func TestWhatUpcomingNodesCannotBeCountedOnFor(t *testing.T) {
	scenario(t, "the room that DaemonSets will take", func(f *fixture) {
		f.Put(ct.DaemonSet("agent", "cpu", "450m"))
		pods := f.pending(4, "cpu", "450m")
		nodes := f.order("a", 1)
		f.expect("coming", 1, "a", 2, pods...)
		f.register(nodes, startupTaint)
		f.expect("warming", 1, "a", 2, pods...)
	})
	scenario(t, "to lose a taint that an older node keeps", func(f *fixture) {
		old := f.order("a", 1)
		f.register(old, startupTaint)
		workload := ct.On(old[0].Name, ct.Pod("workload"))
		workload.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		f.Put(workload)
		f.advance(2 * warmUp)
		f.register(f.order("a", 1), startupTaint)
		f.expect("tainted for good", 1, "b", 1, f.pending(1)...)
	})
	scenario(t, "to lose a declared taint that is named like a node condition", func(f *fixture) {
		spot := corev1.Taint{Key: "node.kubernetes.io/lifecycle", Value: "spot", Effect: corev1.TaintEffectNoSchedule}
		f.change("a", func(p *pool.Pool) { p.MachineSpec.Taints = []corev1.Taint{spot} })
		nodes, pods := f.order("a", 1), f.pending(1)
		f.expect("coming", 1, "b", 1, pods...)
		f.register(nodes, spot)
		f.expect("young", 1, "b", 1, pods...)
	})
	scenario(t, "to lose a taint that a workload expects", func(f *fixture) {
		nodes, pods, workload := f.order("a", 1), f.pending(1), ct.Pod("workload", fpga, "1")
		f.register(nodes, startupTaint)
		f.expect("with no such workload", 0, "b", 1, pods...)
		workload.Spec.Tolerations = []corev1.Toleration{{Key: startupTaint.Key, Operator: corev1.TolerationOpExists}}
		f.Put(workload)
		f.expect("while it waits for a device", 1, "b", 1, pods...)
		f.Put(ct.On(nodes[0].Name, workload))
		f.expect("once it is on the node", 1, "b", 1, pods...)
	})
	scenario(t, "a zone that the cloud has not chosen", func(f *fixture) {
		pod := ct.Pod("p")
		pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "a"}
		f.Put(pod)
		f.change("a", func(p *pool.Pool) { p.MachineSpec.Zones = []string{"a", "b"} })
		f.order("a", 1)
		for zone, want := range map[string]int{"": 1, "b": 1, "a": 0} {
			f.change("a", func(p *pool.Pool) { p.Instances[0].Zone = zone })
			f.expect(fmt.Sprintf("zone %q", zone), want, "b", 1, pod)
		}
	})
	for name, damage := range map[string]func(*pool.Pool){
		"a failed launch": func(p *pool.Pool) { p.Instances[0].LaunchError = &cloud.LaunchError{Code: "SoldOut"} },
		"a failing pool":  func(p *pool.Pool) { p.Instances[0].State, p.FailingSince = cloud.Ordered, time.Now() },
		"an unread pool":  func(p *pool.Pool) { p.Faults = condition.List{condition.New(condition.ReadFailed, "throttled", "")} },
	} {
		scenario(t, name, func(f *fixture) {
			pods := f.pending(1)
			f.order("a", 1)
			f.expect("on order", 0, "b", 1, pods...)
			f.change("a", damage)
			f.expect("damaged", 1, "b", 1, pods...)
		})
	}
}

func TestStalledPools(t *testing.T) {
	scenario(t, "replacing an instance does not end a stall, but a ready node does", func(f *fixture) {
		for waited := time.Duration(0); waited < warmUp; waited += time.Minute {
			f.change("a", func(p *pool.Pool) { p.Instances = nil })
			f.order("a", 1)
			// A different pod each time, so that only the pool's deadline can end the wait.
			pods := f.pending(1, "cpu", fmt.Sprint(100+waited.Minutes(), "m"))
			f.expect(fmt.Sprint("after ", waited), 0, "b", 1, pods...)
			f.advance(time.Minute)
			f.Delete(pods[0])
		}
		pods := f.pending(2, "cpu", "1500m")
		f.change("a", func(p *pool.Pool) { p.Instances = nil })
		nodes := f.order("a", 2)
		f.expect("after warmUp", 2, "b", 2, pods...)
		f.advance(time.Minute)
		f.expect("a minute later", 2, "b", 2, pods...)
		f.register(nodes[:1])
		f.expect("once repaired", 0, "b", 2, pods...)
	})
	scenario(t, "a steady stream of orders that are filled is no stall", func(f *fixture) {
		nodes := f.order("a", 1)
		for i := range 12 {
			f.advance(time.Minute)
			f.register(nodes)
			f.Put(ct.On(nodes[0].Name, ct.Pod(fmt.Sprint("workload-", i), "cpu", "1500m")))
			nodes = f.order("a", 1)
			pod := f.pending(1, "cpu", "1500m")[0]
			f.expect(fmt.Sprint("order ", i), 0, "b", 1, pod)
			f.Put(ct.On("elsewhere", pod))
		}
	})
	scenario(t, "an instance of unknown age is waited for only if nodeweir has just started", func(f *fixture) {
		pods := f.pending(1)
		f.order("a", 1)
		f.change("a", func(p *pool.Pool) { p.Instances[0].Created = time.Time{} })
		f.expect("its node deleted", 1, "b", 1, pods...)
		f.restart()
		f.expect("booting across a restart", 0, "b", 1, pods...)
		f.advance(warmUp)
		f.expect("after warmUp", 1, "b", 1, pods...)
	})
}

func TestCorrectedTemplates(t *testing.T) {
	scenario(t, "one node finds out, for good", func(f *fixture) {
		pods := f.pending(3, "memory", "7500Mi")
		f.expect("at first", 1, "a", 3, pods...)
		nodes := f.order("a", 1)
		f.expect("trial node on order", 0, "a", 2, pods[1:]...)
		f.expectEvents(2, "AwaitingProbe", "pool a")
		f.register(nodes)
		f.expect("trial node just joined", 0, "a", 3, pods...)
		f.advance(2 * time.Second)
		f.expect("learned", 0, "a", 3, pods...)
		f.expectEvents(3, "Warning NeverFits", "Insufficient memory")

		f.Delete(nodes[0])
		f.change("a", func(p *pool.Pool) { p.Instances = nil })
		f.advance(72 * time.Minute)
		f.restart()
		f.expect("empty again, after a restart", 0, "a", 3, pods...)

		f.change("b", func(p *pool.Pool) {
			p.MachineSpec.Allocatable, p.MachineSpec.MinAllocatable = ct.Resources("memory", "15Gi", "pods", "58"), nil
		})
		if got := f.guard.Review(f.t.Context(), f.request(2, pods, "a", "b")); len(got) != 1 || got[0] != "b" {
			f.t.Errorf("with a larger pool on offer: got %q", got)
		}
		f.change("a", func(p *pool.Pool) { p.MachineSpec.LaunchConfig = "v2" })
		f.expect("a new launch configuration", 1, "a", 3, pods...)
	})
	scenario(t, "a trial node that fits the pods releases the rest", func(f *fixture) {
		pods := f.pending(3, "memory", "6800Mi")
		f.expect("at first", 1, "a", 3, pods...)
		f.register(f.order("a", 1))
		f.advance(2 * time.Second)
		f.expect("learned", 2, "a", 2, pods[1:]...)
	})
	scenario(t, "sure pods do not wait for a trial node", func(f *fixture) {
		pods := append(f.pending(2, "memory", "7500Mi"), f.pending(3, "cpu", "1500m")...)
		f.expect("mixed", 3, "a", 5, pods...)
	})
	scenario(t, "a DaemonSet that has grown", func(f *fixture) {
		set := ct.DaemonSet("agent", "memory", "200Mi")
		f.change("a", func(p *pool.Pool) {
			p.MachineSpec.Allocatable, p.MachineSpec.MinAllocatable = ct.Node("").Status.Allocatable, nil
		})
		pod := f.pending(1, "memory", "6700Mi")[0]
		f.Put(set)
		f.expect("as declared", 1, "a", 1, pod)
		f.Put(ct.OwnedBy(set, ct.On("elsewhere", ct.Pod("agent-1", "memory", "300Mi"))))
		f.expect("as it runs", 0, "a", 1, pod)
		pod.Spec.Priority = new(int32(10))
		f.Put(pod)
		f.expect("for a pod that would preempt it", 1, "a", 1, pod)
	})
	scenario(t, "a resource that the autoscaler finds elsewhere than on its template", func(f *fixture) {
		// A DeviceClass may supply it, or the scheduler's config may ignore it.
		f.Put(ct.Node("n"))
		pods := append(f.pending(1, fpga, "1"), f.pending(1, "cpu", "1500m")...)
		f.expect("alone", 1, "a", 1, pods[0])
		f.expect("beside a pod that is held", 1, "a", 2, pods...)
	})
	scenario(t, "the autoscaler remembers a node from before the pool got a larger type", func(f *fixture) {
		set := ct.DaemonSet("agent", "memory", "200Mi")
		f.Put(set, ct.OwnedBy(set, ct.On("elsewhere", ct.Pod("agent-1", "memory", "300Mi"))))
		request := f.request(1, f.pending(1, "memory", "6700Mi"), "a")
		request.Options[0].AutoscalerTemplate = ct.Node("old")
		request.Options[0].AutoscalerTemplate.Labels[corev1.LabelInstanceTypeStable] = "m5.large"
		if got := f.guard.Review(f.t.Context(), request); len(got) != 0 {
			f.t.Errorf("before the change: allowed %q", got)
		}
		f.change("a", func(p *pool.Pool) {
			p.MachineSpec.LaunchConfig, p.MachineSpec.Type, p.MachineSpec.MinAllocatable = "v2", "m5.xlarge", nil
			p.MachineSpec.Allocatable = ct.Resources("cpu", "3920m", "memory", "15Gi", "pods", "110")
		})
		if got := f.guard.Review(f.t.Context(), request); len(got) != 1 {
			f.t.Error("the pool is still ruled out")
		}
	})
	scenario(t, "pods that never fit have crowded a real need out of the option", func(f *fixture) {
		nodes := f.order("a", 1)
		f.register(nodes)
		f.Put(ct.On(nodes[0].Name, ct.Pod("workload", "cpu", "1900m")))
		f.advance(2 * time.Second)
		huge := f.pending(3, "memory", "7500Mi")
		f.expect("alone", 0, "a", 3, huge...)
		f.pending(1, "cpu", "500m")
		f.expect("with a small pod left out", 1, "a", 3, huge...)
	})
}
