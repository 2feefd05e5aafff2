package policy_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const paced = "removals: {minInterval: 30m}"

func (f *fixture) taint(node *corev1.Node) {
	node.Spec.Taints = []corev1.Taint{{Key: cluster.DeletionTaint, Effect: corev1.TaintEffectNoSchedule}}
	f.Put(node)
	f.advance(time.Second)
}

func (f *fixture) wantBlockedFor(node *corev1.Node, d time.Duration) {
	f.t.Helper()
	f.wantRemovable(node, 0)
	f.advance(d - time.Second)
	f.wantRemovable(node, 0)
	f.advance(time.Second)
	f.wantRemovable(node, 1)
}

func TestWithoutAPolicyNothingChanges(t *testing.T) {
	withPolicy(t, "min: 1", func(f *fixture) {
		nodes := f.join(3)
		f.taint(nodes[0])
		f.Break(errors.New("no API server"))
		f.wantRemovable(nodes[1], 3)
		if got := f.controller.ScaleUpMinimum(f.pool); got != 1 || f.calls > 0 {
			t.Errorf("minimum %d and %d calls to the storage, want 1 and none", got, f.calls)
		}
	})
}

func TestOneNodeGoesAndThenTheIntervalRuns(t *testing.T) {
	withPolicy(t, paced, func(f *fixture) {
		nodes := f.join(4)
		f.wantRemovable(nodes[0], 1)
		f.taint(nodes[0])
		f.advance(time.Hour)
		f.wantRemovable(nodes[1], 0)
		f.remove(nodes[0])
		f.wantMinimum(0, "min") // Raising this minimum would replace the node.
		f.wantBlockedFor(nodes[1], 30*time.Minute)

		// This removal comes between two updates, and its taint is never seen.
		f.remove(nodes[1])
		f.wantBlockedFor(nodes[2], 30*time.Minute)

		// This drain fails, but it has disturbed pods all the same.
		f.taint(nodes[2])
		nodes[2].Spec.Taints = nil
		f.Put(nodes[2])
		f.advance(0)
		f.wantBlockedFor(nodes[2], 30*time.Minute)
	})
}

func TestBlockedRemovalsStayBlockedAfterAnIncreaseInTheSameLoop(t *testing.T) {
	withPolicy(t, paced, func(f *fixture) {
		nodes := f.join(2)
		f.taint(nodes[0])
		scaleDownMinimum := f.controller.ScaleDownMinimum(f.pool, nodes[1].Name)
		if f.join(5); f.pool.Target > scaleDownMinimum {
			t.Errorf("the scale-down minimum of %d lets a pool of %d shrink", scaleDownMinimum, f.pool.Target)
		}
	})
}

func TestFailedInstancesAreExemptAndDoNotCount(t *testing.T) {
	withPolicy(t, `removals: {minInterval: 30m, windows: [{start: "10 0 * * *", duration: 1h}]}`, func(f *fixture) {
		nodes, neverJoined := f.join(3), f.launch()
		nodes[0].Status.Conditions = nil
		f.Put(nodes[0])
		f.advance(time.Second)
		f.wantRemovable(nodes[0], 4)
		f.wantRemovable(neverJoined, 4)
		f.taint(nodes[0])
		f.remove(nodes[0])
		f.remove(neverJoined)
		f.advance(time.Second)

		// The cloud reclaims a spot instance, and the target stays.
		f.change(func(p *pool.Pool) { p.Instances = append(p.Instances[:1], p.Instances[2:]...) })
		f.wantBlockedFor(nodes[2], 10*time.Minute-3*time.Second)
	})
}

func TestWindowsConfineButDoNotPace(t *testing.T) {
	withPolicy(t, `removals: {windows: [{start: "0 1 * * *", duration: 1h}, {start: "0 2 * * *", duration: 1h}]}`, func(f *fixture) {
		nodes := f.join(3)
		f.wantRemovable(nodes[0], 0)
		f.advance(time.Hour)
		f.taint(nodes[0])
		f.wantRemovable(nodes[1], 3)
		f.advance(59*time.Minute + 50*time.Second)
		f.wantRemovable(nodes[1], 3)
		// A loop that began now could act after three o'clock.
		f.advance(time.Hour)
		f.wantRemovable(nodes[1], 0)
	})
}

func TestAZeroOrMaxPoolGoesAsOne(t *testing.T) {
	withPolicy(t, paced+", autoscaler: {zeroOrMaxNodeScaling: true}", func(f *fixture) { f.wantRemovable(f.join(3)[0], 3) })
}

func TestAnOutageBlocksRemovalsWherePolicyNeedsTheCluster(t *testing.T) {
	for rule, want := range map[string]int{paced: 0, headroom: 0, `schedules: [{start: "0 8 * * *", duration: 1h, min: 5}]`: 3} {
		withPolicy(t, rule, func(f *fixture) {
			f.join(2)
			unseen := f.launch()
			f.Break(errors.New("no API server"))
			f.wantRemovable(unseen, want)
		})
	}
}

func TestPacingSurvivesARestart(t *testing.T) {
	for _, c := range []struct {
		name string
		// before runs between the removal and the ten minutes of downtime.
		before func(*fixture)
		want   time.Duration
	}{
		{"saved", func(f *fixture) { f.advance(0) }, 20 * time.Minute},
		{"its end was never saved", func(*fixture) {}, 30 * time.Minute},
		{"the storage is damaged", func(f *fixture) { f.stored, f.loadErr = nil, errors.New("damaged") }, 30 * time.Minute},
		{"the storage is forbidden", func(f *fixture) {
			f.stored, f.loadErr, f.saveErr = nil, errors.New("forbidden"), errors.New("forbidden")
		}, 30 * time.Minute},
	} {
		t.Run(c.name, func(t *testing.T) {
			withPolicy(t, paced, func(f *fixture) {
				nodes := f.join(3)
				f.taint(nodes[0])
				f.remove(nodes[0])
				c.before(f)
				f.Delete(nodes[0])
				time.Sleep(10 * time.Minute)
				f.restart()
				f.wantBlockedFor(nodes[1], c.want)
			})
		})
	}
}

func TestUnchangedRemovalsAreNotSavedAgain(t *testing.T) {
	withPolicy(t, paced, func(f *fixture) {
		f.join(3)
		f.advance(time.Hour)
		if f.calls != 1 {
			t.Errorf("%d calls, want the first read alone", f.calls)
		}
	})
}

func TestAReplacementRaisesTheMinimumAndBlocksOtherRemovals(t *testing.T) {
	withPolicy(t, "maxNodeAge: 24h", func(f *fixture) {
		nodes := f.join(2)
		f.controller.SetReservations(map[string]policy.Reservation{"a": {Size: 3, Setting: "maxNodeAge", Node: nodes[0].Name}})
		f.wantMinimum(3, "maxNodeAge (replacing node-1)")
		f.wantRemovable(nodes[1], 0)
		if err := f.controller.MayRemove("a", nodes[0].Name); err != nil {
			t.Errorf("the node being replaced: %v", err)
		}
		f.controller.SetReservations(nil)
		f.wantMinimum(0, "min")
		f.wantRemovable(nodes[1], 2)

		// Another replica has made no request here, and has only cordoned the node.
		nodes[0].Spec.Unschedulable, nodes[0].Annotations = true, map[string]string{cluster.DrainAnnotation: "2000-01-01T00:00:00Z"}
		f.Put(nodes[0])
		f.advance(0)
		f.wantRemovable(nodes[1], 0)
	})
}
