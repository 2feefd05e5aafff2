package disruption_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

const daily = "maxNodeAge: 24h"

// oneDue is an old node, spot/1, and a young one. With full, neither has room
// for the other's pods.
var (
	oneDue = []time.Duration{23 * time.Hour, time.Hour}
	full   = app{replicas: 4, cpu: "900m", startup: 2 * time.Minute, budgeted: true}
)

func taint(key string) func(*corev1.Node) {
	return func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
	}
}

func protect(node *corev1.Node) {
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, "cluster-autoscaler.kubernetes.io/scale-down-disabled", "true")
}

func (w *world) awaitEviction() {
	w.t.Helper()
	w.await("an eviction", func() bool { return len(w.evictions) > 0 })
}

func (w *world) aboutToCordon() bool {
	return strings.Contains(w.main.rotator.Report(w.main.pool()).Activity, "about to be cordoned")
}

func TestSixNodesBornTogetherAreReplacedOneByOne(t *testing.T) {
	var ages []time.Duration
	for i := range 6 {
		ages = append(ages, 11*time.Hour+50*time.Minute-time.Duration(i)*10*time.Second)
	}
	scenario(t, daily+", removals: {minInterval: 30m}", ages, func(w *world) {
		w.deploy("slow", app{replicas: 12, cpu: "900m", startup: 4 * time.Minute, budgeted: true})
		w.pass(6 * time.Hour)
		w.restart(time.Minute)
		w.pass(6*time.Hour + 10*time.Minute)

		if len(w.deaths) != 6 || w.autoscaler.bought != 6 || w.target() != 6 || w.largest != 7 {
			t.Fatalf("%d removed, %d bought, target %d, at most %d; want 6, 6, 6 and 7: %q", len(w.deaths), w.autoscaler.bought, w.target(), w.largest, w.api.events)
		}
		for i, death := range w.deaths {
			if death.node != nodeName(i+1) || death.age < 12*time.Hour || death.age > 24*time.Hour {
				t.Errorf("removal %d took %s at age %s", i+1, death.node, death.age)
			}
			// Ten hours over six nodes is 100 minutes each.
			if i > 0 && (death.at.Sub(w.deaths[i-1].at)-100*time.Minute).Abs() > 5*time.Minute {
				t.Errorf("%s went %s after the last", death.node, death.at.Sub(w.deaths[i-1].at))
			}
		}
		if len(w.evictions) != 12 || w.longestPending > 0 || w.main.warnings() != "" {
			t.Errorf("%d evictions, a wait of %s for a node, warnings %q; want 12 and none", len(w.evictions), w.longestPending, w.main.warnings())
		}
	})
}

func TestIntervalAndWindowWinOverAge(t *testing.T) {
	// The clock starts at midnight.
	scenario(t, `maxNodeAge: 2h, min: 6, removals: {minInterval: 30m, windows: [{start: "0 1 * * *", duration: 80m}]}`, aged(6, time.Hour), func(w *world) {
		opens := time.Now().Add(time.Hour)
		w.pass(time.Minute)
		w.wantWarning("maxNodeAge cannot be kept for 5 of 6 nodes: removals.minInterval and removals.windows come first")
		w.pass(3 * time.Hour)
		if len(w.removals) != 3 || w.target() != 6 {
			t.Fatalf("removals %v and target %d, want three and 6", w.removals, w.target())
		}
		for i, removal := range w.removals {
			if removal.at.Before(opens) || removal.at.After(opens.Add(80*time.Minute)) || i > 0 && removal.at.Sub(w.removals[i-1].at) < 30*time.Minute {
				t.Errorf("removal %d of %v breaks the window or the interval", i, w.removals)
			}
		}
	})
}

func TestNoReplacementIsBoughtWhenThereIsRoom(t *testing.T) {
	scenario(t, daily, oneDue, func(w *world) {
		w.deploy("small", app{replicas: 4, cpu: "200m"})
		w.pass(3 * time.Minute)
		w.wantReplaced(1)
		w.wantEvent("Rotated spot/1", "")
		if w.autoscaler.bought > 0 {
			t.Errorf("bought %d nodes", w.autoscaler.bought)
		}
	})
}

func TestThePoolNeverDipsUnderItsMinimum(t *testing.T) {
	for _, minimum := range []string{"min: 2", `schedules: [{start: "0 0 * * *", duration: 5h, min: 2}]`, "targetUtilization: 0.3"} {
		t.Run(minimum, func(t *testing.T) {
			scenario(t, daily+", "+minimum, oneDue, func(w *world) {
				w.deploy("small", app{replicas: 4, cpu: "200m"})
				w.restart(0)
				w.locked(func() { w.joining = taint("example.com/starting") })
				w.pass(4 * time.Minute)
				w.wantUntouched()
				w.editNode(3, func(node *corev1.Node) { node.Spec.Taints = nil })
				w.pass(30 * time.Minute)
				w.wantReplaced(2)
				if w.autoscaler.bought != 1 {
					t.Errorf("bought %d nodes, want 1", w.autoscaler.bought)
				}
			})
		})
	}
}

func TestAMinimumThatRisesAtTheLastMomentIsKept(t *testing.T) {
	scenario(t, daily, oneDue, func(w *world) {
		w.await("room", w.aboutToCordon)
		w.main.pools.Reconfigure(parseRule(t, daily+", min: 2"))
		w.pass(time.Minute)
		w.wantEvent("RotationUndone spot/1", "must keep 2 usable nodes")
		if len(w.api.marked) > 0 {
			t.Errorf("marked %v", w.api.marked)
		}
	})
}

func TestAnEagerAutoscalerNeitherRemovesTheReplacementNorBuysASecond(t *testing.T) {
	for offset := range 12 {
		// The pause puts the rotation at each phase of the autoscaler's loop.
		scenario(t, daily+", min: 2", oneDue, func(w *world) {
			w.locked(func() { w.autoscaler.unneededFor, w.api.paused = 0, true })
			w.pass(time.Minute + time.Duration(offset)*time.Second)
			w.locked(func() { w.api.paused = false })
			w.pass(5 * time.Minute)
			w.wantReplaced(2)
			if w.autoscaler.bought != 1 || len(w.deaths) != 1 {
				t.Errorf("offset %d: bought %d and removed %v, want one each", offset, w.autoscaler.bought, w.deaths)
			}
		})
	}
}

func TestNothingIsEvictedForAReplacementInAnotherZone(t *testing.T) {
	scenario(t, daily, oneDue, func(w *world) {
		zonal := full
		zonal.adjust = func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "a"} }
		w.deploy("zonal", zonal)
		w.locked(func() { w.joining = func(node *corev1.Node) { node.Labels[corev1.LabelTopologyZone] = "b" } })
		w.pass(2 * time.Hour)
		w.wantUntouched()
		w.wantEvent("RotationUndone spot/1", "fits no node that is staying")
		if w.largest != 3 {
			t.Errorf("retries grew the pool to %d, want 3", w.largest)
		}

		w.locked(func() { w.joining = nil })
		w.await("a try in the right zone", func() bool { return w.told("Rotated", "") })
		w.pass(15 * time.Minute)
		w.wantReplaced(2)
	})
}

func TestNothingIsEvictedForAReplacementThatFilledUp(t *testing.T) {
	for name, moment := range map[string]func(*world) bool{
		"while it boots":     func(w *world) bool { return w.target() == 3 },
		"at the last moment": (*world).aboutToCordon,
		"after the cordon":   func(w *world) bool { return len(w.cordoned()) > 0 },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, daily+", max: 3", oneDue, func(w *world) {
				w.deploy("web", full)
				w.await(name, func() bool { return moment(w) })
				w.deploy("intruder", app{replicas: 1, cpu: "1500m"})
				w.pass(20 * time.Minute)
				w.wantUntouched()
				w.wantEvent("RotationUndone spot/1", "fits no node that is staying")
			})
		})
	}
}

func TestTheAutoscalersDrainRulesHold(t *testing.T) {
	annotated := func(value string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "cluster-autoscaler.kubernetes.io/safe-to-evict", value)
		}
	}
	bare := func(pod *corev1.Pod) { pod.OwnerReferences = nil }
	for _, c := range []struct {
		name   string
		adjust func(*corev1.Pod)
		frozen bool
		want   string
	}{
		{name: "a bare pod", adjust: bare, want: "is not replicated"},
		{name: "a bare pod that is safe to evict", adjust: func(pod *corev1.Pod) { bare(pod); annotated("true")(pod) }},
		{name: "not safe to evict", adjust: annotated("false"), want: "not safe to evict"},
		{name: "not safe to evict, but safe to rotate", adjust: func(pod *corev1.Pod) {
			annotated("false")(pod)
			pod.Annotations["nodeweir.io/safe-to-rotate"] = "true"
		}},
		{name: "left to complete", adjust: annotated("on-completion"), want: "until it completes"},
		{name: "an orphan", adjust: func(pod *corev1.Pod) { pod.OwnerReferences[0].Name = "gone" }, want: "is not available"},
		{name: "no budget", frozen: true, want: "not enough pod disruption budget"},
		{name: "local storage", want: "local storage", adjust: func(pod *corev1.Pod) {
			pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		}},
		{name: "a resource claim", want: "cannot be checked", adjust: func(pod *corev1.Pod) {
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}}
		}},
		{name: "pinned to its node", want: "even with a replacement", adjust: func(pod *corev1.Pod) {
			pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: nodeName(1)}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			scenario(t, daily, oneDue, func(w *world) {
				w.deploy("web", app{replicas: 2, cpu: "1500m", adjust: c.adjust, frozen: c.frozen})
				w.pass(5 * time.Minute)
				if c.want == "" {
					w.wantReplaced(2)
					return
				}
				w.wantUntouched()
				w.wantEvent("RotationBlocked spot/1", c.want)
				w.wantWarning(c.want)
				if w.autoscaler.bought > 0 || len(w.api.events) != 1 {
					t.Errorf("bought %d nodes, with Events %q; want none, and one Event", w.autoscaler.bought, w.api.events)
				}
			})
		})
	}
}

func TestProtectedNodesDoNotHoldUpAnother(t *testing.T) {
	// These take longer to look at than the wait before a second look.
	const protected = 130
	scenario(t, daily, append(aged(1, 23*time.Hour), aged(protected, 25*time.Hour)...), func(w *world) {
		w.locked(func() { w.autoscaler.unneededFor = time.Hour })
		for i := range protected {
			w.editNode(i+2, protect)
		}
		w.pass(4 * time.Minute)
		w.wantReplaced(protected)
		w.wantEvent("RotationBlocked spot/2", "scale-down-disabled")
		w.wantWarning("127 more nodes cannot be rotated")
	})
}

func TestOfTwoNodesThatAreDueAtOnceOneGoesAtATime(t *testing.T) {
	scenario(t, daily, twoDue, func(w *world) {
		w.deploy("web", full)
		w.pass(20 * time.Minute)
		w.wantReplaced(2)
		if len(w.deaths) != 2 || w.largest != 3 || w.removals[1].at.Before(w.deaths[0].at.Add(-5*time.Second)) || w.longestPending > 0 {
			t.Errorf("removals %v, deaths %v, at most %d nodes, a wait of %s", w.removals, w.deaths, w.largest, w.longestPending)
		}
	})
}

func TestAReplacementThatNeverJoinsIsNotFollowedByAnother(t *testing.T) {
	scenario(t, daily, oneDue, func(w *world) {
		w.deploy("web", full)
		w.await("the launch", func() bool { return len(w.ordered) > 0 })
		w.locked(func() { w.ordered[nodeName(3)] = time.Now().Add(time.Hour) })
		w.pass(40 * time.Minute)
		w.wantUntouched()
		w.wantEvent("RotationUndone spot/1", "unhealthy")
		// The autoscaler clears it away only if the minimum is back down.
		if minimum := w.main.keeper.ScaleUpMinimum(w.main.pool()); w.autoscaler.bought != 1 || minimum != 0 {
			t.Errorf("bought %d, with a minimum of %d; want 1 and 0", w.autoscaler.bought, minimum)
		}
	})
}

func TestAReplacementThatNeverJoinsDoesNotCountTowardsTheMinimum(t *testing.T) {
	// One bad machine does not make a pool of this size unhealthy.
	scenario(t, daily+", min: 10", append(aged(1, 23*time.Hour), aged(9, time.Hour)...), func(w *world) {
		w.await("the launch", func() bool { return len(w.ordered) > 0 })
		w.locked(func() { w.ordered[nodeName(11)], w.autoscaler.unneededFor = time.Now().Add(time.Hour), time.Hour })
		w.await("the rotation to end", func() bool { return w.told("Rotated", "") || w.told("RotationUndone", "") })
		w.wantEvent("RotationUndone spot/1", "must keep 10 usable nodes")

		w.await("the next try", func() bool { return len(w.deaths) > 0 })
		if nodes := len(w.Nodes()); nodes != 10 || !w.told("Rotated spot/1", "") {
			t.Errorf("%d nodes are left, want 10 without spot/1: %q", nodes, w.api.events)
		}
	})
}

func TestRotationsThatKeepFailingLeaveTheAutoscalerTimeToScaleDown(t *testing.T) {
	scenario(t, daily, aged(8, 23*time.Hour), func(w *world) {
		w.deploy("web", app{replicas: 16, cpu: "900m"})
		w.locked(func() { w.autoscaler.lax = true })
		held := func() bool { return w.main.keeper.Report(w.main.pool()).RemovalsBlocked != "" }
		w.await("a rotation", held)
		w.await("its end", func() bool { return !held() })
		released := time.Now()
		w.await("another node's", held)
		if free := time.Since(released); free <= w.autoscaler.unneededFor {
			t.Errorf("the pool was free for %s, but a node must be unneeded for %s", free, w.autoscaler.unneededFor)
		}
	})
}

func TestAPodIsNotKeptOutByItself(t *testing.T) {
	scenario(t, daily, oneDue, func(w *world) {
		w.deploy("alone", app{replicas: 1, cpu: "100m", adjust: func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
			}}}
		}})
		w.pass(3 * time.Minute)
		w.wantReplaced(1)
	})
}

func TestRotationWaitsAndSaysWhy(t *testing.T) {
	upgraded := func(w *world) {
		w.cloud.Edit(poolID, func(g *cloudtest.Group) {
			g.Machine.LaunchConfig, g.MachineRevision = "v2", "v2"
			g.Instances[0].LaunchConfig, g.Instances[1].LaunchConfig = "v1", "v2"
		})
		w.restart(0)
	}
	for _, c := range []struct {
		name, rule string
		arrange    func(*world)
		want       string
	}{
		{"paused", "", func(w *world) { w.locked(func() { w.api.paused = true }) }, "paused"},
		{"at its maximum", "max: 2", func(*world) {}, "past its maximum of 2"},
		{"zero or max", "autoscaler: {zeroOrMaxNodeScaling: true}", func(*world) {}, "zero-or-max"},
		{"unready", "", func(w *world) { w.editNode(2, func(node *corev1.Node) { node.Status.Conditions = nil }) }, "unhealthy"},
		{"under maintenance", "", func(w *world) { w.editNode(2, func(node *corev1.Node) { node.Spec.Unschedulable = true }) }, "unhealthy"},
		{"upgraded by EKS", "", func(w *world) { w.editNode(2, taint("eks.amazonaws.com/nodegroup")) }, "being upgraded"},
		{"upgraded by hand", "", func(w *world) { upgraded(w); w.editNode(1, taint("example.com/retired")) }, "being upgraded"},
		{"sold out", "", func(w *world) { w.locked(func() { w.soldOut = true }) }, "launches are failing"},
		{"minimum not enforced", "", func(w *world) { w.locked(func() { w.autoscaler.lax = true }) }, "has not ordered the replacement"},
		{"no right to read budgets", "", func(w *world) { w.locked(func() { w.api.forbidden = "poddisruptionbudgets" }) }, "forbidden"},
		{"no right to the ledger", "removals: {minInterval: 1m}", func(w *world) {
			w.locked(func() { w.api.forbidden = "ledger" })
			w.restart(0)
		}, "forbidden"},
		{"no right to cordon", "", func(w *world) { w.locked(func() { w.api.forbidden = "nodes" }) }, "forbidden"},
	} {
		t.Run(c.name, func(t *testing.T) {
			scenario(t, daily+", "+c.rule, oneDue, func(w *world) {
				w.deploy("web", full)
				c.arrange(w)
				w.pass(20 * time.Minute)
				if len(w.evictions)+len(w.api.marked) > 0 {
					t.Errorf("evicted %v and marked %v", w.evictions, w.api.marked)
				}
				w.wantEvent("Rotation", c.want)
				w.wantWarning(c.want)
			})
		})
	}
	t.Run("an old launch configuration alone is no upgrade", func(t *testing.T) {
		scenario(t, daily, oneDue, func(w *world) {
			w.deploy("web", full)
			upgraded(w)
			w.pass(10 * time.Minute)
			w.wantReplaced(2)
		})
	})
}

func TestADrainThatCannotFinishIsUndoneAndRetried(t *testing.T) {
	for _, c := range []struct {
		name   string
		toggle func(w *world, on bool)
		within time.Duration
		want   string
	}{
		{"the budget runs out", func(w *world, on bool) { w.apps["web"].frozen = on }, 11 * time.Minute, "disruption budget"},
		{"paused", func(w *world, on bool) { w.api.paused = on }, 2 * time.Second, "paused"},
		{"evicting is forbidden", func(w *world, on bool) { w.api.forbidden = map[bool]string{true: "eviction"}[on] }, 10 * time.Second, "forbidden"},
		{"the autoscaler stops", func(w *world, on bool) { w.apps["web"].frozen, w.autoscaler.stopped = on, on }, 130 * time.Second, "not calling"},
		{"uncordoned by hand", func(w *world, _ bool) {
			w.changeNode(nodeName(1), func(node *corev1.Node) { node.Spec.Unschedulable = false })
		}, 2 * time.Second, "uncordoned"},
		{"the cloud refuses", func(w *world, on bool) {
			w.cloud.Intercept(map[bool]cloudtest.Interceptor{true: cloudtest.On("Delete", cloudtest.Refuse(cloud.ErrRejected))}[on])
		}, 17 * time.Minute, "does not delete"},
	} {
		t.Run(c.name, func(t *testing.T) {
			scenario(t, daily+", min: 2", oneDue, func(w *world) {
				w.locked(func() { w.autoscaler.unneededFor = time.Hour })
				w.deploy("web", full)
				w.awaitEviction()
				w.locked(func() { c.toggle(w, true) })
				w.pass(c.within)
				w.wantEvent("RotationUndone spot/1", c.want)
				if len(w.cordoned())+len(w.deaths) > 0 {
					t.Fatalf("cordoned %v and removed %v, want none", w.cordoned(), w.deaths)
				}
				w.locked(func() { c.toggle(w, false) })
				w.pass(25 * time.Minute)
				w.wantReplaced(2)
			})
		})
	}
}

func TestAPodThatKeepsComingBackIsNotEvictedForever(t *testing.T) {
	scenario(t, daily, oneDue, func(w *world) {
		w.editNode(1, func(node *corev1.Node) { node.Status.Allocatable[corev1.ResourceCPU] = *node.Status.Allocatable.Pods() })
		w.deploy("tolerant", app{replicas: 1, cpu: "100m", adjust: func(pod *corev1.Pod) {
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}})
		w.pass(5 * time.Minute)
		w.wantEvent("RotationUndone spot/1", "keep arriving")
		if len(w.evictions) != 4 || len(w.cordoned()) > 0 {
			t.Errorf("%d evictions and cordons %v, want 4 and none", len(w.evictions), w.cordoned())
		}
	})
}

func TestTurningItOffUndoesADrain(t *testing.T) {
	for name, apply := range map[string]func(*world){
		"by a reload":  func(w *world) { w.main.pools.Reconfigure(w.rules) },
		"by a restart": func(w *world) { w.restart(0) },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, daily, oneDue, func(w *world) {
				w.deploy("web", full)
				w.awaitEviction()
				w.rules = parseRule(t, "min: 0")
				apply(w)
				w.pass(5 * time.Minute)
				if len(w.cordoned()) > 0 || len(w.evictions) != 1 {
					t.Errorf("cordons %v and %d evictions, want none and 1", w.cordoned(), len(w.evictions))
				}
			})
		})
	}
}

func TestWithNothingDueItMakesNoCalls(t *testing.T) {
	for _, rule := range []string{"min: 2", "min: 2, " + daily} {
		scenario(t, rule, aged(2, time.Hour), func(w *world) {
			w.editNode(1, func(node *corev1.Node) { node.Spec.Unschedulable = true })
			w.pass(10 * time.Minute)
			if len(w.main.calls) > 0 || w.api.lease != nil || !slices.Equal(w.cordoned(), []string{nodeName(1)}) {
				t.Errorf("%s: calls %q, Lease %v, cordons %v", rule, w.main.calls, w.api.lease, w.cordoned())
			}
		})
	}
}

func TestWithoutTheLeaseNothingIsRotated(t *testing.T) {
	scenario(t, daily+", min: 2", oneDue, func(w *world) {
		w.locked(func() { w.api.forbidden = "leases" })
		w.pass(5 * time.Minute)
		if err := w.main.rotator.Fault(); err == nil || !strings.Contains(err.Error(), "nodeweir/nodeweir-rotation") || len(w.main.calls) > 0 {
			t.Errorf("fault %v and calls %q, want the Lease named and no calls", err, w.main.calls)
		}
	})
}

func TestNothingIsEvictedOnAStaleView(t *testing.T) {
	scenario(t, daily, oneDue, func(w *world) {
		w.deploy("web", full)
		w.awaitEviction()
		w.Break(context.DeadlineExceeded)
		w.pass(5 * time.Minute)
		if node, _ := w.Node(nodeName(1)); len(w.evictions) != 1 || !cluster.IsLeaving(node) {
			t.Errorf("%d evictions and cordons %v, want the drain to stand still", len(w.evictions), w.cordoned())
		}
		w.Break(nil)
		w.pass(2 * time.Minute)
		w.wantReplaced(2)
	})
}
