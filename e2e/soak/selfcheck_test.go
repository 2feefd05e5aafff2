package soak

import (
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// fakeNodeweir makes right and wrong writes to a pool of three instances with bounds 2..6.
type fakeNodeweir struct{ *checker }

func (c fakeNodeweir) ask(r request) func(codes.Code) {
	r.waitsForWriteLock = r.add == 0
	answer := c.open(shared, &r)
	return func(code codes.Code) { answer(code, false) }
}

func (c fakeNodeweir) instance(i int) string { return c.fleet.Group(shared).Instances[i].Name }

func (c fakeNodeweir) name(i int) request { return request{named: []string{c.instance(i)}} }

func (c fakeNodeweir) read() {
	visible, _ := c.fleet.VisibleGroup(shared)
	c.fleet.RecordRead(visible)
}

func (c fakeNodeweir) setTarget(target int) {
	c.fleet.Apply(shared, sim.Write{Absolute: true}, func(group *sim.Group) { group.Resize(target) })
}

// delete lowers the target even for an instance that is already terminating, as AWS may.
func (c fakeNodeweir) delete(i int) { c.deleteByName(c.instance(i)) }

func (c fakeNodeweir) deleteByName(name string) {
	c.fleet.Apply(shared, sim.Write{Named: []string{name}}, func(group *sim.Group) {
		target := group.Target()
		group.Delete(name)
		group.Resize(target - 1)
	})
}

func (c fakeNodeweir) grow(delta int) {
	answer := c.ask(request{add: delta})
	c.setTarget(c.fleet.Group(shared).Target() + delta)
	answer(codes.OK)
	c.read()
}

func (c fakeNodeweir) launch(i int) {
	name := c.instance(i)
	c.fleet.Update(shared, func(group *sim.Group) { group.Launch(name) })
}

// cancelAsItLaunches requests the cancellation of an order that then launches. The caller makes
// the write.
func (c fakeNodeweir) cancelAsItLaunches() {
	c.grow(1)
	c.ask(request{cancel: 1})
	c.launch(3)
}

// launchAndLose launches a fourth instance directly, and requests its deletion just as the cloud
// begins to replace it. The caller makes the write.
func (c fakeNodeweir) launchAndLose() {
	answer := c.ask(request{add: 1})
	c.fleet.Apply(shared, sim.Write{Zone: "a"}, func(group *sim.Group) { group.LaunchIn("a", 1) })
	answer(codes.OK)
	c.ask(c.name(3))
	name := c.instance(3)
	c.fleet.Update(shared, func(group *sim.Group) { group.Replace(name) })
}

// errKnownRace means that the checker found no violation, but tolerated a known race.
var errKnownRace = errors.New("a known race was counted")

var checkerCases = []struct {
	name string
	act  func(fakeNodeweir)
	want error
}{
	{"deleting the wrong instance", func(c fakeNodeweir) { c.ask(c.name(0)); c.delete(1) }, errUnrequestedTermination},
	{"deleting after a refusal", func(c fakeNodeweir) { c.ask(c.name(0))(codes.OutOfRange); c.delete(0) }, errUnrequestedTermination},
	{"decreasing with no order to cancel", func(c fakeNodeweir) { c.ask(request{cancel: 1}); c.setTarget(2) }, errUnrequestedTermination},
	{"cancelling an order that was seen filled", func(c fakeNodeweir) { c.cancelAsItLaunches(); c.read(); c.setTarget(3) }, errUnrequestedTermination},
	{"terminating an old instance as a launch lands", func(c fakeNodeweir) { c.cancelAsItLaunches(); c.delete(0) }, errUnrequestedTermination},
	{"lowering the target as a launch lands", func(c fakeNodeweir) { c.cancelAsItLaunches(); c.setTarget(3) }, errKnownRace},
	{"deleting an order as it launches", func(c fakeNodeweir) { c.cancelAsItLaunches(); c.delete(3) }, errKnownRace},
	{"increasing from a stale read while a cancellation waits", func(c fakeNodeweir) {
		c.fleet.Freeze()
		c.grow(2)
		c.ask(request{cancel: 1})
		c.ask(request{add: 1})
		c.setTarget(4)
	}, errOverShrunk},

	{"cancelling after the caller has left", func(c fakeNodeweir) { c.grow(1); c.ask(request{cancel: 1})(codes.Canceled); c.setTarget(3) }, nil},
	{"cancelling after a later request held the write lock", func(c fakeNodeweir) {
		c.grow(1)
		c.ask(request{cancel: 1})(codes.Canceled)
		c.ask(c.name(0))(codes.FailedPrecondition)
		c.setTarget(3)
	}, errOverShrunk},
	{"decrementing twice", func(c fakeNodeweir) { c.grow(2); c.ask(c.name(0)); c.delete(0); c.delete(0) }, errOverShrunk},
	{"deleting a launched instance that no read has shown, as it leaves", func(c fakeNodeweir) { c.launchAndLose(); c.delete(3) }, errKnownRace},
	{"deleting a launched instance that a read has shown leaving", func(c fakeNodeweir) { c.launchAndLose(); c.read(); c.delete(3) }, errOverShrunk},
	{"deleting a launched instance that a later read lacks", func(c fakeNodeweir) {
		c.launchAndLose()
		name := c.instance(3)
		c.fleet.Update(shared, func(group *sim.Group) { group.Abandon(name) })
		c.read()
		c.deleteByName(name)
	}, errOverShrunk},

	{"cancelling where launches are direct", func(c fakeNodeweir) {
		c.expectDirectLaunches()
		c.grow(1)
		c.ask(request{cancel: 1})
		c.setTarget(3)
	}, errRiskyCancellation},
	{"cancelling as a direct pool's launch lands", func(c fakeNodeweir) { c.expectDirectLaunches(); c.cancelAsItLaunches(); c.setTarget(3) }, errRiskyCancellation},
	{"cancelling a direct pool's order from someone else", func(c fakeNodeweir) {
		c.expectDirectLaunches()
		c.resize(1)
		c.read()
		c.ask(request{cancel: 1})
		c.launch(3)
		c.setTarget(3)
	}, errRiskyCancellation},
	{"overwriting someone's increase of a direct pool", func(c fakeNodeweir) {
		c.expectDirectLaunches()
		c.resize(2)
		c.ask(request{add: 1})
		c.setTarget(4)
	}, errKnownRace},

	{"increasing by too much", func(c fakeNodeweir) { c.ask(request{add: 1}); c.ask(request{add: 1}); c.setTarget(5) }, errOverGrown},
	{"increasing twice", func(c fakeNodeweir) { c.ask(request{add: 2}); c.setTarget(4); c.setTarget(5) }, errOverGrown},
	{"increasing for a request that is then rejected", func(c fakeNodeweir) {
		defer c.ask(request{add: 1})(codes.OutOfRange)
		c.setTarget(4)
	}, errOverGrown},
	{"serving increases out of order", func(c fakeNodeweir) { c.ask(request{add: 2}); c.grow(1); c.setTarget(6) }, nil},
	{"going as high as an unconfirmed increase", func(c fakeNodeweir) {
		c.ask(request{add: 3})(codes.Unavailable)
		c.fleet.Fail(shared)
		c.ask(c.name(0))(codes.FailedPrecondition)
		c.ask(request{add: 1})
		c.setTarget(6)
	}, nil},

	{"passing the maximum", func(c fakeNodeweir) { c.grow(4) }, errOutOfBounds},
	{"passing the minimum", func(c fakeNodeweir) { c.ask(c.name(0)); c.ask(c.name(1)); c.delete(1); c.delete(0) }, errOutOfBounds},

	{"overwriting someone's increase", func(c fakeNodeweir) { c.resize(2); c.ask(request{add: 1}); c.setTarget(4) }, errKnownRace},
	{"terminating more instances than someone else did", func(c fakeNodeweir) { c.resize(-1); c.setTarget(0) }, errUnrequestedTermination},
	{"blaming someone else twice", func(c fakeNodeweir) { c.resize(2); c.read(); c.setTarget(4); c.setTarget(3) }, errOverShrunk},
}

func TestCheckerDetectsViolations(t *testing.T) {
	for _, tc := range checkerCases {
		t.Run(tc.name, func(t *testing.T) {
			var fleet sim.Fleet
			spec := fleet.Add(sim.Spec{Name: shared, Min: 2, Max: 6, Size: 3})
			fleet.Update(shared, func(group *sim.Group) { group.LaunchDelay, group.DeleteDelay = time.Hour, time.Hour })
			var got error
			c := fakeNodeweir{newChecker(&fleet, []sim.Spec{spec}, func() clusterState { return clusterState{} }, func(err error) { got = errors.Join(got, err) })}
			c.read()

			tc.act(c)
			if got == nil && strings.Contains(c.summary(), "known race") {
				got = errKnownRace
			}
			if !errors.Is(got, tc.want) {
				t.Errorf("the checker found %v, want %v, after:\n%s", got, tc.want, c.history())
			}
		})
	}
}
