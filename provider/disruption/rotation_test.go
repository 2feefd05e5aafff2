package disruption_test

import (
	"context"
	"slices"
	"strings"
	"sync"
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

func (f *fixture) awaitEviction() {
	f.t.Helper()
	f.await("an eviction", func() bool { return len(f.evictions) > 0 })
}

func (f *fixture) aboutToCordon() bool {
	return strings.Contains(f.main.controller.Report(f.main.pool()).Activity, "about to be cordoned")
}

func TestSixNodesCreatedTogetherAreReplacedOneByOne(t *testing.T) {
	var ages []time.Duration
	for i := range 6 {
		ages = append(ages, 11*time.Hour+50*time.Minute-time.Duration(i)*10*time.Second)
	}
	scenario(t, daily+", removals: {minInterval: 30m}", ages, func(f *fixture) {
		f.deploy("slow", app{replicas: 12, cpu: "900m", startup: 4 * time.Minute, budgeted: true})
		f.advance(6 * time.Hour)
		f.restart(time.Minute)
		f.advance(6*time.Hour + 10*time.Minute)

		if len(f.terminations) != 6 || f.autoscaler.added != 6 || f.target() != 6 || f.largest != 7 {
			t.Fatalf("%d removed, %d added, target %d, at most %d; want 6, 6, 6 and 7: %q", len(f.terminations), f.autoscaler.added, f.target(), f.largest, f.api.events)
		}
		for i, termination := range f.terminations {
			if termination.node != nodeName(i+1) || termination.age < 12*time.Hour || termination.age > 24*time.Hour {
				t.Errorf("removal %d took %s at age %s", i+1, termination.node, termination.age)
			}
			// Ten hours over six nodes is 100 minutes each.
			if i > 0 && (termination.at.Sub(f.terminations[i-1].at)-100*time.Minute).Abs() > 5*time.Minute {
				t.Errorf("%s went %s after the last", termination.node, termination.at.Sub(f.terminations[i-1].at))
			}
		}
		if len(f.evictions) != 12 || f.longestPending > 0 || f.main.warnings() != "" {
			t.Errorf("%d evictions, a wait of %s for a node, warnings %q; want 12 and none", len(f.evictions), f.longestPending, f.main.warnings())
		}
	})
}

func TestIntervalAndWindowWinOverAge(t *testing.T) {
	// The clock starts at midnight.
	scenario(t, `maxNodeAge: 2h, min: 6, removals: {minInterval: 30m, windows: [{start: "0 1 * * *", duration: 80m}]}`, aged(6, time.Hour), func(f *fixture) {
		opens := time.Now().Add(time.Hour)
		f.advance(time.Minute)
		f.wantWarning("maxNodeAge cannot be kept for 5 of 6 nodes: removals.minInterval and removals.windows come first")
		f.advance(3 * time.Hour)
		if len(f.removals) != 3 || f.target() != 6 {
			t.Fatalf("removals %v and target %d, want three and 6", f.removals, f.target())
		}
		for i, removal := range f.removals {
			if removal.at.Before(opens) || removal.at.After(opens.Add(80*time.Minute)) || i > 0 && removal.at.Sub(f.removals[i-1].at) < 30*time.Minute {
				t.Errorf("removal %d of %v breaks the window or the interval", i, f.removals)
			}
		}
	})
}

func TestNoReplacementIsBoughtWhenThereIsRoom(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		f.deploy("small", app{replicas: 4, cpu: "200m"})
		f.advance(3 * time.Minute)
		f.wantReplaced(1)
		f.wantEvent("Rotated spot/1", "")
		if f.autoscaler.added > 0 {
			t.Errorf("added %d nodes", f.autoscaler.added)
		}
	})
}

func TestThePoolNeverDipsUnderItsMinimum(t *testing.T) {
	for _, minimum := range []string{"min: 2", `schedules: [{start: "0 0 * * *", duration: 5h, min: 2}]`, "targetUtilization: 0.3"} {
		t.Run(minimum, func(t *testing.T) {
			scenario(t, daily+", "+minimum, oneDue, func(f *fixture) {
				f.deploy("small", app{replicas: 4, cpu: "200m"})
				f.restart(0)
				f.locked(func() { f.joining = taint("example.com/starting") })
				f.advance(4 * time.Minute)
				f.wantUntouched()
				f.editNode(3, func(node *corev1.Node) { node.Spec.Taints = nil })
				f.advance(30 * time.Minute)
				f.wantReplaced(2)
				if f.autoscaler.added != 1 {
					t.Errorf("added %d nodes, want 1", f.autoscaler.added)
				}
			})
		})
	}
}

func TestAMinimumThatRisesAtTheLastMomentIsKept(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		f.await("room", f.aboutToCordon)
		f.main.pools.Reconfigure(parseRule(t, daily+", min: 2"))
		f.advance(time.Minute)
		f.wantEvent("RotationUndone spot/1", "must keep 2 usable nodes")
		if len(f.api.marked) > 0 {
			t.Errorf("marked %v", f.api.marked)
		}
	})
}

func TestAScaleUpDuringACheckDoesNotUndoAMove(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		f.await("room", f.aboutToCordon)
		grow := sync.OnceFunc(func() {
			if err := f.main.pools.Increase(f.t.Context(), poolID, 2, nil); err != nil {
				f.t.Error(err)
			}
		})
		f.locked(func() { f.beforePoolsAndNodes = grow })
		f.advance(time.Minute)
		f.wantEvent("Rotated spot/1", "")
		if f.target() != 3 {
			t.Errorf("target %d, want 3: %q", f.target(), f.api.events)
		}
	})
}

func TestAnEagerAutoscalerNeitherRemovesTheReplacementNorBuysASecond(t *testing.T) {
	for offset := range 12 {
		// The pause puts the rotation at each phase of the autoscaler's loop.
		scenario(t, daily+", min: 2", oneDue, func(f *fixture) {
			f.locked(func() { f.autoscaler.unneededFor, f.api.paused = 0, true })
			f.advance(time.Minute + time.Duration(offset)*time.Second)
			f.locked(func() { f.api.paused = false })
			f.advance(5 * time.Minute)
			f.wantReplaced(2)
			if f.autoscaler.added != 1 || len(f.terminations) != 1 {
				t.Errorf("offset %d: added %d and removed %v, want one each", offset, f.autoscaler.added, f.terminations)
			}
		})
	}
}

func TestNothingIsEvictedForAReplacementInAnotherZone(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		zonal := full
		zonal.adjust = func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "a"} }
		f.deploy("zonal", zonal)
		f.locked(func() { f.joining = func(node *corev1.Node) { node.Labels[corev1.LabelTopologyZone] = "b" } })
		f.advance(2 * time.Hour)
		f.wantUntouched()
		f.wantEvent("RotationUndone spot/1", "fits no node that is staying")
		if f.largest != 3 {
			t.Errorf("retries grew the pool to %d, want 3", f.largest)
		}

		f.locked(func() { f.joining = nil })
		f.await("a try in the right zone", func() bool { return f.hasEvent("Rotated", "") })
		f.advance(15 * time.Minute)
		f.wantReplaced(2)
	})
}

func TestNothingIsEvictedForAReplacementThatFilledUp(t *testing.T) {
	for name, moment := range map[string]func(*fixture) bool{
		"while it boots":     func(*fixture) bool { return true },
		"at the last moment": (*fixture).aboutToCordon,
		"after the cordon":   func(f *fixture) bool { return len(f.cordoned()) > 0 },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, daily+", max: 3", oneDue, func(f *fixture) {
				f.deploy("web", full)
				f.await("the order", func() bool { return f.target() == 3 })
				for start := time.Now(); !moment(f) && time.Since(start) < time.Hour; {
					f.advance(100 * time.Millisecond)
				}
				f.deploy("intruder", app{replicas: 1, cpu: "1500m"})
				f.advance(20 * time.Minute)
				f.wantUntouched()
				f.wantEvent("RotationUndone spot/1", "fits no node that is staying")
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
		{name: "a bare pod", adjust: bare, want: "has no controller"},
		{name: "a bare pod that is safe to evict", adjust: func(pod *corev1.Pod) { bare(pod); annotated("true")(pod) }},
		{name: "not safe to evict", adjust: annotated("false"), want: "not safe to evict"},
		{name: "not safe to evict, but safe to rotate", adjust: func(pod *corev1.Pod) {
			annotated("false")(pod)
			pod.Annotations["nodeweir.io/safe-to-rotate"] = "true"
		}},
		{name: "left to complete", adjust: annotated("on-completion"), want: "until it completes"},
		{name: "an orphan", adjust: func(pod *corev1.Pod) { pod.OwnerReferences[0].Name = "gone" }, want: "is not available"},
		{name: "no budget", frozen: true, want: "PodDisruptionBudget default/web allows no eviction"},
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
			scenario(t, daily, oneDue, func(f *fixture) {
				f.deploy("web", app{replicas: 2, cpu: "1500m", adjust: c.adjust, frozen: c.frozen})
				f.advance(5 * time.Minute)
				if c.want == "" {
					f.wantReplaced(2)
					return
				}
				f.wantUntouched()
				f.wantEvent("RotationBlocked spot/1", c.want)
				f.wantWarning(c.want)
				if f.autoscaler.added > 0 || len(f.api.events) != 1 {
					t.Errorf("added %d nodes, with Events %q; want none, and one Event", f.autoscaler.added, f.api.events)
				}
			})
		})
	}
}

func TestABlockedRotationSaysWhatToDo(t *testing.T) {
	for fix, arrange := range map[string]func(*fixture){
		"run nodeweir resume":           func(f *fixture) { f.locked(func() { f.api.paused = true }) },
		"remove the annotation":         func(f *fixture) { f.editNode(1, protect) },
		"relax its PodDisruptionBudget": func(f *fixture) { f.locked(func() { f.apps["web"].frozen = true }) },
		"grant nodeweir":                func(f *fixture) { f.locked(func() { f.api.forbidden = "poddisruptionbudgets" }) },
		"raise the maximum":             func(*fixture) {},
	} {
		t.Run(fix, func(t *testing.T) {
			scenario(t, daily+", max: 2", oneDue, func(f *fixture) {
				f.deploy("web", full)
				arrange(f)
				f.advance(time.Minute)
				f.wantEvent("RotationBlocked spot/1", fix)
				f.wantWarning(fix)
			})
		})
	}
}

func TestRaisingMaxNodeAgeClearsTheWarningAndTheAnnotation(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		annotated := func(node *corev1.Node) bool { return node.Annotations["nodeweir.io/expires"] != "" }
		f.deploy("web", app{replicas: 2, cpu: full.cpu, frozen: true})
		f.advance(time.Minute)
		if f.wantWarning("is due but cannot be rotated"); !slices.ContainsFunc(f.Nodes(), annotated) {
			t.Error("no node is annotated")
		}
		f.main.pools.Reconfigure(parseRule(t, "maxNodeAge: 168h"))
		f.advance(time.Minute)
		if warnings := f.main.warnings(); warnings != "" || slices.ContainsFunc(f.Nodes(), annotated) {
			t.Errorf("an annotation or a warning stays: %q", warnings)
		}
	})
}

func TestProtectedNodesDoNotDelayAnother(t *testing.T) {
	// These take longer to check than the wait before a node is checked again.
	const protected = 130
	scenario(t, daily, append(aged(1, 23*time.Hour), aged(protected, 25*time.Hour)...), func(f *fixture) {
		f.locked(func() { f.autoscaler.unneededFor = time.Hour })
		for i := range protected {
			f.editNode(i+2, protect)
		}
		f.advance(4 * time.Minute)
		f.wantReplaced(protected)
		f.wantEvent("RotationBlocked spot/2", "scale-down-disabled")
		f.wantWarning("127 more nodes cannot be rotated")
	})
}

func TestOfTwoNodesThatAreDueAtOnceOneGoesAtATime(t *testing.T) {
	scenario(t, daily, twoDue, func(f *fixture) {
		f.deploy("web", full)
		f.advance(20 * time.Minute)
		f.wantReplaced(2)
		if len(f.terminations) != 2 || f.largest != 3 || f.removals[1].at.Before(f.terminations[0].at.Add(-5*time.Second)) || f.longestPending > 0 {
			t.Errorf("removals %v, terminations %v, at most %d nodes, a wait of %s", f.removals, f.terminations, f.largest, f.longestPending)
		}
	})
}

func TestAReplacementThatNeverJoinsIsNotFollowedByAnother(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		f.deploy("web", full)
		f.await("the launch", func() bool { return len(f.ordered) > 0 })
		f.locked(func() { f.ordered[nodeName(3)] = time.Now().Add(time.Hour) })
		f.advance(40 * time.Minute)
		f.wantUntouched()
		f.wantEvent("RotationUndone spot/1", "unhealthy")
		// The autoscaler clears it away only if the minimum is back down.
		if minimum := f.main.policy.ScaleUpMinimum(f.main.pool()); f.autoscaler.added != 1 || minimum != 0 {
			t.Errorf("added %d, with a minimum of %d; want 1 and 0", f.autoscaler.added, minimum)
		}
	})
}

func TestAReplacementThatNeverJoinsDoesNotCountTowardsTheMinimum(t *testing.T) {
	// One bad instance does not make a pool of this size unhealthy.
	scenario(t, daily+", min: 10", append(aged(1, 23*time.Hour), aged(9, time.Hour)...), func(f *fixture) {
		f.await("the launch", func() bool { return len(f.ordered) > 0 })
		f.locked(func() { f.ordered[nodeName(11)], f.autoscaler.unneededFor = time.Now().Add(time.Hour), time.Hour })
		f.await("the rotation to end", func() bool { return f.hasEvent("Rotated", "") || f.hasEvent("RotationUndone", "") })
		f.wantEvent("RotationUndone spot/1", "must keep 10 usable nodes")

		f.await("the next try", func() bool { return len(f.terminations) > 0 })
		if nodes := len(f.Nodes()); nodes != 10 || !f.hasEvent("Rotated spot/1", "") {
			t.Errorf("%d nodes are left, want 10 without spot/1: %q", nodes, f.api.events)
		}
	})
}

func TestRotationsThatKeepFailingLeaveTheAutoscalerTimeToScaleDown(t *testing.T) {
	scenario(t, daily, aged(8, 23*time.Hour), func(f *fixture) {
		f.deploy("web", app{replicas: 16, cpu: "900m"})
		f.locked(func() { f.autoscaler.noMinSize = true })
		blocked := func() bool { return f.main.policy.Report(f.main.pool()).RemovalsBlocked != "" }
		f.await("a rotation", blocked)
		f.await("its end", func() bool { return !blocked() })
		released := time.Now()
		f.await("another node's", blocked)
		if free := time.Since(released); free <= f.autoscaler.unneededFor {
			t.Errorf("the pool was free for %s, but a node must be unneeded for %s", free, f.autoscaler.unneededFor)
		}
	})
}

func TestAPodIsNotKeptOutByItself(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		f.deploy("alone", app{replicas: 1, cpu: "100m", adjust: func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
			}}}
		}})
		f.advance(3 * time.Minute)
		f.wantReplaced(1)
	})
}

func TestRotationWaitsAndSaysWhy(t *testing.T) {
	upgraded := func(f *fixture) {
		f.cloud.Edit(poolID, func(g *cloudtest.Group) {
			g.MachineSpec.LaunchConfig, g.MachineRevision = "v2", "v2"
			g.Instances[0].LaunchConfig, g.Instances[1].LaunchConfig = "v1", "v2"
		})
		f.restart(0)
	}
	for _, c := range []struct {
		name, rule string
		arrange    func(*fixture)
		want       string
	}{
		{"paused", "", func(f *fixture) { f.locked(func() { f.api.paused = true }) }, "paused"},
		{"at its maximum", "max: 2", func(*fixture) {}, "past its maximum of 2"},
		{"zero or max", "autoscaler: {zeroOrMaxNodeScaling: true}", func(*fixture) {}, "zero-or-max"},
		{"unready", "", func(f *fixture) { f.editNode(2, func(node *corev1.Node) { node.Status.Conditions = nil }) }, "unhealthy"},
		{"under maintenance", "", func(f *fixture) { f.editNode(2, func(node *corev1.Node) { node.Spec.Unschedulable = true }) }, "unhealthy"},
		{"upgraded by EKS", "", func(f *fixture) { f.editNode(2, taint("eks.amazonaws.com/nodegroup")) }, "being upgraded"},
		{"upgraded by hand", "", func(f *fixture) { upgraded(f); f.editNode(1, taint("example.com/retired")) }, "being upgraded"},
		{"sold out", "", func(f *fixture) { f.locked(func() { f.soldOut = true }) }, "launches are failing"},
		{"minimum not enforced", "", func(f *fixture) { f.locked(func() { f.autoscaler.noMinSize = true }) }, "has not ordered the replacement"},
		{"no right to read budgets", "", func(f *fixture) { f.locked(func() { f.api.forbidden = "poddisruptionbudgets" }) }, "forbidden"},
		{"no right to save removals", "removals: {minInterval: 1m}", func(f *fixture) {
			f.locked(func() { f.api.forbidden = "removals" })
			f.restart(0)
		}, "forbidden"},
		{"no right to cordon", "", func(f *fixture) { f.locked(func() { f.api.forbidden = "nodes" }) }, "forbidden"},
	} {
		t.Run(c.name, func(t *testing.T) {
			scenario(t, daily+", "+c.rule, oneDue, func(f *fixture) {
				f.deploy("web", full)
				c.arrange(f)
				f.advance(20 * time.Minute)
				if len(f.evictions)+len(f.api.marked) > 0 {
					t.Errorf("evicted %v and marked %v", f.evictions, f.api.marked)
				}
				f.wantEvent("Rotation", c.want)
				f.wantWarning(c.want)
			})
		})
	}
	t.Run("an old launch configuration alone is no upgrade", func(t *testing.T) {
		scenario(t, daily, oneDue, func(f *fixture) {
			f.deploy("web", full)
			upgraded(f)
			f.advance(10 * time.Minute)
			f.wantReplaced(2)
		})
	})
}

func TestADrainThatCannotFinishIsUndoneAndRetried(t *testing.T) {
	for _, c := range []struct {
		name   string
		toggle func(f *fixture, on bool)
		within time.Duration
		want   string
	}{
		{"the budget runs out", func(f *fixture, on bool) { f.apps["web"].frozen = on }, 11 * time.Minute, "disruption budget"},
		{"paused", func(f *fixture, on bool) { f.api.paused = on }, 2 * time.Second, "paused"},
		{"evicting is forbidden", func(f *fixture, on bool) { f.api.forbidden = map[bool]string{true: "eviction"}[on] }, 10 * time.Second, "forbidden"},
		{"the autoscaler stops", func(f *fixture, on bool) { f.apps["web"].frozen, f.autoscaler.stopped = on, on }, 130 * time.Second, "not calling"},
		{"uncordoned by hand", func(f *fixture, _ bool) {
			f.changeNode(nodeName(1), func(node *corev1.Node) { node.Spec.Unschedulable = false })
		}, 2 * time.Second, "uncordoned"},
		{"the cloud refuses", func(f *fixture, on bool) {
			f.cloud.Intercept(map[bool]cloudtest.Interceptor{true: cloudtest.On("Delete", cloudtest.FailWith(cloud.ErrRejected))}[on])
		}, 17 * time.Minute, "does not delete"},
	} {
		t.Run(c.name, func(t *testing.T) {
			scenario(t, daily+", min: 2", oneDue, func(f *fixture) {
				f.locked(func() { f.autoscaler.unneededFor = time.Hour })
				f.deploy("web", full)
				f.awaitEviction()
				f.locked(func() { c.toggle(f, true) })
				f.advance(c.within)
				f.wantEvent("RotationUndone spot/1", c.want)
				if len(f.cordoned())+len(f.terminations) > 0 {
					t.Fatalf("cordoned %v and removed %v, want none", f.cordoned(), f.terminations)
				}
				f.locked(func() { c.toggle(f, false) })
				f.advance(25 * time.Minute)
				f.wantReplaced(2)
			})
		})
	}
}

func TestAPodThatKeepsComingBackIsNotEvictedForever(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		f.editNode(1, func(node *corev1.Node) { node.Status.Allocatable[corev1.ResourceCPU] = *node.Status.Allocatable.Pods() })
		f.deploy("tolerant", app{replicas: 1, cpu: "100m", adjust: func(pod *corev1.Pod) {
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}})
		f.advance(5 * time.Minute)
		f.wantEvent("RotationUndone spot/1", "keep arriving")
		if len(f.evictions) != 4 || len(f.cordoned()) > 0 {
			t.Errorf("%d evictions and cordons %v, want 4 and none", len(f.evictions), f.cordoned())
		}
	})
}

func TestTurningItOffUndoesADrain(t *testing.T) {
	for name, apply := range map[string]func(*fixture){
		"by a reload":  func(f *fixture) { f.main.pools.Reconfigure(f.rules) },
		"by a restart": func(f *fixture) { f.restart(0) },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, daily, oneDue, func(f *fixture) {
				f.deploy("web", full)
				f.awaitEviction()
				f.rules = parseRule(t, "min: 0")
				apply(f)
				f.advance(5 * time.Minute)
				if len(f.cordoned()) > 0 || len(f.evictions) != 1 {
					t.Errorf("cordons %v and %d evictions, want none and 1", f.cordoned(), len(f.evictions))
				}
			})
		})
	}
}

func TestWithNothingDueItMakesNoCalls(t *testing.T) {
	for _, rule := range []string{"min: 2", "min: 2, " + daily} {
		scenario(t, rule, aged(2, time.Hour), func(f *fixture) {
			f.editNode(1, func(node *corev1.Node) { node.Spec.Unschedulable = true })
			f.advance(10 * time.Minute)
			if len(f.main.calls) > 0 || f.api.lease != nil || !slices.Equal(f.cordoned(), []string{nodeName(1)}) {
				t.Errorf("%s: calls %q, Lease %v, cordons %v", rule, f.main.calls, f.api.lease, f.cordoned())
			}
		})
	}
}

func TestWithoutTheLeaseNothingIsRotated(t *testing.T) {
	scenario(t, daily+", min: 2", oneDue, func(f *fixture) {
		f.locked(func() { f.api.forbidden = "leases" })
		f.advance(5 * time.Minute)
		if err := f.main.controller.Fault(); err == nil || !strings.Contains(err.Error(), "nodeweir/nodeweir-rotation") || len(f.main.calls) > 0 {
			t.Errorf("fault %v and calls %q, want the Lease named and no calls", err, f.main.calls)
		}
	})
}

func TestNothingIsEvictedWhileTheCacheIsStale(t *testing.T) {
	scenario(t, daily, oneDue, func(f *fixture) {
		f.deploy("web", full)
		f.awaitEviction()
		f.Break(context.DeadlineExceeded)
		f.advance(5 * time.Minute)
		if node, _ := f.Node(nodeName(1)); len(f.evictions) != 1 || !cluster.IsBeingRemoved(node) {
			t.Errorf("%d evictions and cordons %v, want the drain to stand still", len(f.evictions), f.cordoned())
		}
		f.Break(nil)
		f.advance(2 * time.Minute)
		f.wantReplaced(2)
	})
}
