package demand_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/pool"
)

func (f *fixture) expectReport(parts ...string) {
	f.t.Helper()
	report := f.controller.Report("a")
	text := strings.Join(append(report.Raises, report.Warnings.Strings()...), "\n")
	for _, part := range parts {
		if !strings.Contains(text, part) {
			f.t.Errorf("the report lacks %q: %s", part, text)
		}
	}
	if len(parts) == 0 && text != "" {
		f.t.Errorf("want no report, got %s", text)
	}
}

func TestAnOverlookedPoolIsGrown(t *testing.T) {
	scenario(t, "by the plan's count, once", func(f *fixture) {
		f.enlarge()
		pods := f.declined(3, "3")
		f.expect("two of the pods share a node", 3)
		f.expect("in the next loop", 3)
		f.expectReport("is raised to 3 for Pod default/pod-2, ", "node node-1, which has an older launch configuration")
		if events := len(f.recorder.Events); events != len(pods) {
			f.t.Errorf("%d Events for %d pods", events, len(pods))
		}

		f.order("a", 2)
		f.expectInLoop("as soon as the pool has grown", 0)
		f.expect("while the nodes are on their way", 0)
		f.expectReport("was raised to 3")
		f.declined(1, "3")
		f.expect("with a pod that fits an upcoming node", 0)
		f.declined(1, "7")
		f.expect("with one that does not", 4)
	})
	scenario(t, "when its nodes have gained a taint", func(f *fixture) {
		f.taint(f.old, spotNotice)
		f.declined(1, "1")
		f.expect("with a spot notice", 2)
		f.expectReport("has gained the taint " + spotNotice.Key)
	})
	scenario(t, "by one trial node, if its size is uncertain", func(f *fixture) {
		f.enlarge()
		f.pools["a"].MachineSpec.MinAllocatable = ct.Resources("cpu", "6")
		f.declined(3, "7")
		f.expect("at first", 2)
		f.order("a", 1)
		f.expect("while the trial node is on its way", 0)
	})
	scenario(t, "up to its maximum", func(f *fixture) {
		f.enlarge()
		f.declined(20, "7")
		f.expect("for more pods than it can hold", 10)
	})
	scenario(t, "up to the cluster's limit", func(f *fixture) {
		f.enlarge()
		f.pools["b"] = &pool.Pool{ID: "b", Name: "b", Max: 10, MachineSpec: machine("v1", "2")}
		f.order("b", 2)
		f.Put(ct.Node("in-no-pool"))
		f.declined(5, "7")
		f.limit = 6
		f.expect("with four nodes present or ordered", 3)
		f.limit = 4
		f.expect("at the limit", 0)
	})
}

func TestNoMinimumIsRaised(t *testing.T) {
	changePool := func(change func(*pool.Pool)) func(*fixture, *corev1.Pod) {
		return func(f *fixture, _ *corev1.Pod) { f.change("a", change) }
	}
	changePod := func(change func(*corev1.Pod)) func(*fixture, *corev1.Pod) {
		return func(f *fixture, pod *corev1.Pod) {
			pod = pod.DeepCopy()
			change(pod)
			f.Put(pod)
		}
	}
	declineAgain := func(why string) func(*fixture, *corev1.Pod) {
		return func(f *fixture, pod *corev1.Pod) {
			time.Sleep(time.Minute)
			f.decline(why, pod)
		}
	}
	for name, change := range map[string]func(*fixture, *corev1.Pod){
		"the autoscaler ignores the pod": func(f *fixture, _ *corev1.Pod) { f.autoscalerEvents.items = nil; f.restart() },
		"it has stopped trying":          func(*fixture, *corev1.Pod) { time.Sleep(11 * time.Minute) },
		"at its limit on nodes":          declineAgain("max total nodes in cluster reached"),
		"at its limit on cores":          declineAgain("1 max cluster cpu, memory limit reached"),
		"at a quota":                     declineAgain(`1 exceeded quota: "cluster-wide", resources: cpu`),

		"the pod is gone":           func(f *fixture, pod *corev1.Pod) { f.Delete(pod) },
		"it is expendable":          changePod(func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(-11)) }),
		"it has another scheduler":  changePod(func(pod *corev1.Pod) { pod.Spec.SchedulerName = "other" }),
		"it fits no new node":       changePod(func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"disk": "ssd"} }),
		"it is nominated to a node": changePod(func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "node-1" }),
		"it fits a ready node":      func(f *fixture, _ *corev1.Pod) { f.Put(f.order("a", 1)[0]) },
		"it fits a pool that is known": func(f *fixture, _ *corev1.Pod) {
			f.pools["b"] = &pool.Pool{ID: "b", Max: 1, MachineSpec: machine("v1", "8")}
		},

		"the pool is full":       changePool(func(p *pool.Pool) { p.Max = 1 }),
		"it is in backoff":       changePool(func(p *pool.Pool) { p.FailedAt = time.Now() }),
		"it is zero-or-max":      changePool(func(p *pool.Pool) { p.Settings.Autoscaler.ZeroOrMaxNodeScaling = new(true) }),
		"it has no node to copy": changePool(func(p *pool.Pool) { p.Instances = nil }),

		"nodeweir is paused":     func(f *fixture, _ *corev1.Pod) { f.paused = true },
		"it is observing":        func(f *fixture, _ *corev1.Pod) { f.mode = config.Observe; f.restart() },
		"its watches are broken": func(f *fixture, _ *corev1.Pod) { f.Break(errors.New("no connection")) },
	} {
		scenario(t, name, func(f *fixture) {
			f.enlarge()
			pod := f.declined(1, "6")[0]
			f.expect("before", 2)
			change(f, pod)
			f.expect("after", 0)
		})
	}
	scenario(t, "a new node has kept a taint that it started with", func(f *fixture) {
		f.Put(ct.On(f.old.Name, ct.Pod("workload", "cpu", "2")))
		f.declined(1, "1")
		f.taint(f.order("a", 1)[0], spotNotice)
		for range 10 * time.Minute / scanInterval {
			f.expect("while it starts, and after it has failed to", 0)
		}
	})
	scenario(t, "the autoscaler drops the taint from its copy", func(f *fixture) {
		f.taint(f.old, corev1.Taint{Key: corev1.TaintNodeDiskPressure, Effect: corev1.TaintEffectNoSchedule})
		f.declined(1, "1")
		f.expect("with disk pressure", 0)
	})
}

func TestAPlanIsCheckedWhenALoopBegins(t *testing.T) {
	for name, change := range map[string]func(*fixture, *corev1.Pod){
		"paused":          func(f *fixture, _ *corev1.Pod) { f.paused = true },
		"the pod is gone": func(f *fixture, pod *corev1.Pod) { f.Delete(pod) },
		"the plan is old": func(*fixture, *corev1.Pod) { time.Sleep(time.Minute) },
	} {
		scenario(t, name, func(f *fixture) {
			f.enlarge()
			pod := f.declined(1, "6")[0]
			f.expect("before", 2)
			if change(f, pod); f.controller.Minimum("a") != 2 {
				f.t.Error("the minimum changed within a loop")
			}
			f.expectInLoop("after", 0)
		})
	}
}

func TestAPodGetsOneNode(t *testing.T) {
	for name, restart := range map[string]bool{"in one process": false, "across restarts": true} {
		scenario(t, name, func(f *fixture) {
			step := func(when string, want int) {
				f.t.Helper()
				if restart {
					f.restart()
				}
				f.expect(when, want)
			}
			f.enlarge()
			pod := f.declined(1, "6")[0]
			step("at first", 2)
			node := f.order("a", 1)[0]
			step("once the node is ordered", 0)
			f.Put(node)
			f.taint(node, spotNotice)
			step("when it has not helped", 0)

			time.Sleep(time.Hour)
			f.Delete(node)
			f.cancel()
			f.decline("1 Insufficient cpu", pod)
			step("when it has been removed", 0)
			later := f.order("a", 1)[0]
			later.CreationTimestamp.Time = time.Now()
			f.Put(later, ct.On(later.Name, ct.Pod("other", "cpu", "4")))
			step("when the pool has grown for other pods", 0)
			f.Delete(later)
			f.cancel()
			f.Delete(pod)
			f.declined(1, "6")
			step("for another pod", 2)
			if strings.Contains(string(f.storage.saved), string(pod.UID)) {
				f.t.Errorf("the deleted pod is still stored: %s", f.storage.saved)
			}
		})
	}
	scenario(t, "and one more if other pods have taken it", func(f *fixture) {
		f.enlarge()
		f.declined(1, "6")
		f.expect("at first", 2)
		for _, want := range []int{3, 0} {
			node := f.order("a", 1)[0]
			f.expect("once the node is ordered", 0)
			f.Put(node, ct.On(node.Name, ct.Pod("on-"+node.Name, "cpu", "4")))
			f.expect("when another pod has taken it", want)
		}
	})
	scenario(t, "unless its launch fails", func(f *fixture) {
		f.enlarge()
		f.declined(1, "6")
		f.expect("at first", 2)
		f.order("a", 1)
		f.expect("once the node is ordered", 0)
		f.change("a", func(p *pool.Pool) { p.FailedAt = time.Now() })
		f.cancel()
		f.expect("during the backoff", 0)
		time.Sleep(pool.AutoscalerBackoff)
		f.expect("after it", 2)
	})
}

func TestAnUnmetMinimumIsWithdrawn(t *testing.T) {
	scenario(t, "for half an hour", func(f *fixture) {
		f.enlarge()
		pod := f.declined(1, "6")[0]
		for range 2 * time.Minute / scanInterval {
			f.expect("for two minutes", 2)
		}
		f.expect("after that", 0)
		f.expectReport("--enforce-node-group-min-size")
		f.declined(1, "6")
		f.expect("with a new pod", 0)

		time.Sleep(30 * time.Minute)
		f.decline("1 Insufficient cpu", pod)
		f.expect("later", 2)
	})
	scenario(t, "and is stored before it is in force again", func(f *fixture) {
		f.enlarge()
		pod := f.declined(1, "6")[0]
		for range 40 * time.Minute / scanInterval {
			f.decline("1 Insufficient cpu", pod)
			if err := f.sync(); err != nil {
				f.t.Fatal(err)
			}
			time.Sleep(time.Second)
			if f.controller.StartLoop(); f.controller.Minimum("a") > 0 && !strings.Contains(string(f.storage.saved), string(pod.UID)) {
				f.t.Fatal("the pool could grow with no record of the pod")
			}
		}
	})
}

func TestAStandbyDoesNothing(t *testing.T) {
	scenario(t, "until the autoscaler calls it", func(f *fixture) {
		f.enlarge()
		f.declined(1, "6")
		if err := f.controller.Sync(f.t.Context()); err != nil || f.storage.saved != nil || f.autoscalerEvents.lists > 0 {
			f.t.Errorf("it stored %s and listed Events %d times, with error %v", f.storage.saved, f.autoscalerEvents.lists, err)
		}
		f.expectInLoop("in its first loop", 0)
		f.expectReport()
		f.expect("in its second", 2)
	})
}

func TestAFailureRaisesNothing(t *testing.T) {
	forbidden := errors.New("forbidden")
	for name, fail := range map[string]func(*fixture){
		"to store the raise": func(f *fixture) { f.storage.err = forbidden },
		"to list Events":     func(f *fixture) { f.autoscalerEvents.err = forbidden },
	} {
		scenario(t, name, func(f *fixture) {
			fail(f)
			f.declined(1, "6")
			f.expect("while no pool is overlooked, there is no error", 0)
			f.enlarge()
			if err := f.sync(); !errors.Is(err, forbidden) {
				f.t.Errorf("got %v", err)
			}
			f.expectInLoop("after the error", 0)
		})
	}
}

func TestEventsAreListedSparingly(t *testing.T) {
	scenario(t, "for a pod that the autoscaler delays", func(f *fixture) {
		f.enlarge()
		pod := f.pending("6")
		time.Sleep(time.Minute)
		for range 6 {
			f.expect("during the delay", 0)
		}
		if f.autoscalerEvents.lists != 2 {
			f.t.Errorf("Events were listed %d times in a minute", f.autoscalerEvents.lists)
		}
		f.decline("1 Insufficient cpu", pod)
		f.expect("after it", 2)
	})
}
