package pool_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

func TestStaleReadsNeverUndoWrites(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(3)
		unfreeze := f.cloud.Freeze()
		f.must(f.increase(2))
		f.must(f.delete("a/1"))
		f.must(f.increase(3))
		for range 100 {
			f.wantInSnapshot(7)
			time.Sleep(time.Second)
		}
		f.must(f.delete("a/1"))
		unfreeze()
		time.Sleep(time.Minute)
		f.wantInSnapshot(7)
		f.wantInCloud(7, "a/1")
	})
}

func TestListingThatOverlapsAWriteIsDropped(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(1)
		// The listing shows a target that no write of ours replaced.
		f.resize(2)
		f.cloud.Intercept(cloudtest.On("List", func(_ context.Context, _ cloudtest.Call, apply func()) error {
			apply()
			time.Sleep(20 * time.Second)
			return nil
		}))
		time.Sleep(81 * time.Second)
		f.resize(4)
		f.must(f.increase(1))
		for range 120 {
			f.wantInSnapshot(5)
			time.Sleep(250 * time.Millisecond)
		}
	})
}

func TestLaggingReplicaAfterAFreshOne(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(1)
		f.must(f.increase(2))
		f.launch(1)
		time.Sleep(3 * time.Second)

		f.edit(func(g *cloudtest.Group) { g.Target, g.Instances = 1, g.Instances[:1] })
		time.Sleep(3 * time.Second)
		f.wantInSnapshot(3)
		if got := f.ids(cloud.Running); len(got) != 2 {
			f.Errorf("running = %v, want both instances", got)
		}
	})
}

// An increase from the lower figure would terminate instances on AWS.
func TestSomeoneElsesTargetFromBeforeAWriteIsNotBuiltOn(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(4)
		f.must(f.increase(1))
		time.Sleep(3 * time.Second)
		f.resize(4)
		f.cloud.Freeze()
		f.must(f.increase(1))
		time.Sleep(time.Minute)
		f.wantInSnapshot(6)
	})
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(5)
		f.cloud.Intercept(cloudtest.On("Increase", func(_ context.Context, _ cloudtest.Call, apply func()) error {
			f.resize(3)
			f.cloud.Freeze()
			apply()
			return nil
		}))
		f.must(f.increase(1))
		time.Sleep(5 * time.Second)
		f.wantInSnapshot(6)
	})
}

// Someone else lowers the target just before the first increase, and reads stay at that figure.
func TestTargetThatTwoIncreasesReplacedIsNotBuiltOn(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.cloud.Add("a", 3)
		f.resize(5)
		f.start()
		f.cloud.Intercept(cloudtest.On("Increase", once(func(_ context.Context, _ cloudtest.Call, apply func()) error {
			f.resize(4)
			f.cloud.Freeze()
			apply()
			return nil
		})))
		f.must(f.increase(1))
		f.must(f.increase(1))
		f.launch(4)
		time.Sleep(15 * time.Second)
		f.must(f.increase(1))
		f.wantInCloud(8)
	})
}

func TestReadFromTheMiddleOfADeleteIsNotBuiltOn(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(5)
		f.cloud.Intercept(cloudtest.On("Delete", func(context.Context, cloudtest.Call, func()) error {
			f.edit(func(g *cloudtest.Group) { g.Delete("a/1") })
			f.cloud.Freeze()
			f.edit(func(g *cloudtest.Group) { g.Delete("a/2"); g.Delete("a/3") })
			return nil
		}))
		f.must(f.delete("a/1", "a/2", "a/3"))
		f.must(f.increase(1))
		f.wantInCloud(3, "a/1", "a/2", "a/3")
	})
}

func TestReadFromTheMiddleOfACancellationIsNotBuiltOn(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(2)
		f.must(f.increase(3))
		time.Sleep(time.Minute)
		// Two launches succeed as all three are cancelled, and the target is raised again to keep them.
		f.cloud.Intercept(cloudtest.On("Cancel", func(context.Context, cloudtest.Call, func()) error {
			f.launch(2)
			f.resize(4)
			return cloud.ErrOutcomeUnknown
		}))
		f.must(f.decrease(3))
		f.edit(func(g *cloudtest.Group) { g.Target = 2 })
		f.cloud.Freeze()
		f.edit(func(g *cloudtest.Group) { g.Target = 4 })

		f.must(f.increase(1))
		f.wantInCloud(5)
	})
}

func TestStaleReadDoesNotShowTheDeletionOfAnInstanceLostAtLaunch(t *testing.T) {
	launching(t, nil, func(f *fixture) {
		f.must(f.increase(1))
		f.edit(func(g *cloudtest.Group) { g.Lose("a/1") })
		f.cloud.Freeze()
		f.must(f.increase(2))
		f.cloud.Intercept(cloudtest.On("Delete", cloudtest.FailWith(&cloud.PartialDeleteError{Gone: []string{"a/1"}, Err: cloud.ErrNotFound})))
		f.must(f.delete("a/1"))
		f.wantInCloud(3)
		f.wantInSnapshot(3)
	})
}

func TestSomeoneElsesUndoIsEventuallyBelieved(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.must(f.increase(2))
		f.resize(1)
		time.Sleep(2*time.Minute + 15*time.Second)
		f.wantInSnapshot(1)
	})
}

func TestRestoredTargetIsNotWrittenOver(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		f.startWith(2)
		f.must(f.increase(3))
		f.must(f.decrease(3))
		f.resize(5)
		f.launch(3)
		f.must(f.increase(1))
		f.wantInCloud(6)
	})
}

// Whatever the order of writes, launches, lost replies and lagging reads, the
// target is the sum of the writes that succeeded and only named instances are terminated.
func TestRandomWritesAddUp(t *testing.T) {
	for seed := range uint64(40) {
		inBothStyles(t, func(f *fixture) {
			f.startWith(5)
			w := randomWalk{fixture: f, random: rand.New(rand.NewPCG(seed, 0)), target: 5, unfreeze: func() {}}
			for range 60 {
				w.step()
				f.wantInSnapshot(w.target)
				f.wantInCloud(w.target, slices.Sorted(slices.Values(w.terminated))...)
			}
		})
	}
}

type randomWalk struct {
	*fixture
	random     *rand.Rand
	target     int
	terminated []string
	unfreeze   func()
	frozen     bool
}

func (w *randomWalk) step() {
	w.cloud.Intercept(nil)
	if !w.frozen && w.random.IntN(4) == 0 {
		w.cloud.Intercept(cloudtest.On([]string{"Increase", "Delete", "Cancel"}[w.random.IntN(3)], loseReply))
	}
	n := 1 + w.random.IntN(3)
	switch running := w.ids(cloud.Running); w.random.IntN(6) {
	case 0:
		w.must(w.store.Increase(w.Context(), "a", n, nil))
		w.target += n
	case 1:
		if len(running) > 0 {
			id := running[w.random.IntN(len(running))]
			w.must(w.delete(id))
			w.target, w.terminated = w.target-1, append(w.terminated, id)
		}
	case 2:
		if orders := w.cloud.Actual("a").Orders(); w.store.DecreaseTargetSize(w.Context(), "a", n) == nil {
			w.target -= min(n, orders)
		}
	case 3:
		// A launch that no read can show is the window that stays open on AWS.
		if !w.frozen {
			w.launch(n)
		}
	case 4:
		w.unfreeze()
		if w.frozen = !w.frozen; w.frozen {
			w.unfreeze = w.cloud.Freeze()
		}
	case 5:
		if w.frozen {
			n = 1
		}
		time.Sleep(time.Duration(n*n*n) * time.Second)
	}
}
