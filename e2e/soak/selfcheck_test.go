package soak

import (
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// culprit stands where nodeweir would, on a pool of three machines with bounds 2..6.
type culprit struct{ *audit }

func (c culprit) ask(r request) func(codes.Code) {
	r.queues = r.add == 0
	answer := c.open(shared, &r)
	return func(code codes.Code) { answer(code, false) }
}

func (c culprit) instance(i int) string { return c.fleet.Group(shared).Instances[i].Name }

func (c culprit) name(i int) request { return request{named: []string{c.instance(i)}} }

func (c culprit) read() {
	visible, _ := c.fleet.VisibleGroup(shared)
	c.fleet.Show(visible)
}

func (c culprit) setTarget(target int) {
	c.fleet.Apply(shared, sim.Write{Absolute: true}, func(group *sim.Group) { group.Resize(target) })
}

// delete lowers the target even for an instance that is already going, as AWS may.
func (c culprit) delete(i int) {
	name := c.instance(i)
	c.fleet.Apply(shared, sim.Write{Named: []string{name}}, func(group *sim.Group) {
		target := group.Target()
		group.Delete(name)
		group.Resize(target - 1)
	})
}

func (c culprit) grow(delta int) {
	answer := c.ask(request{add: delta})
	c.setTarget(c.fleet.Group(shared).Target() + delta)
	answer(codes.OK)
	c.read()
}

func (c culprit) launch(i int) {
	name := c.instance(i)
	c.fleet.Update(shared, func(group *sim.Group) { group.Launch(name) })
}

// cancelAsItLaunches leaves all but the write done.
func (c culprit) cancelAsItLaunches() {
	c.grow(1)
	c.ask(request{cancel: 1})
	c.launch(3)
}

// errWindow stands for no fault, but the use of a window.
var errWindow = errors.New("a window was counted")

var deeds = []struct {
	name string
	act  func(culprit)
	want error
}{
	{"deleting the wrong machine", func(c culprit) { c.ask(c.name(0)); c.delete(1) }, errUnnamedDeath},
	{"deleting after a refusal", func(c culprit) { c.ask(c.name(0))(codes.OutOfRange); c.delete(0) }, errUnnamedDeath},
	{"decreasing with no order to cancel", func(c culprit) { c.ask(request{cancel: 1}); c.setTarget(2) }, errUnnamedDeath},
	{"cancelling an order that was seen filled", func(c culprit) { c.cancelAsItLaunches(); c.read(); c.setTarget(3) }, errUnnamedDeath},
	{"ending an old machine as a launch lands", func(c culprit) { c.cancelAsItLaunches(); c.delete(0) }, errUnnamedDeath},
	{"lowering the target as a launch lands", func(c culprit) { c.cancelAsItLaunches(); c.setTarget(3) }, errWindow},
	{"deleting an order as it launches", func(c culprit) { c.cancelAsItLaunches(); c.delete(3) }, errWindow},
	{"increasing from a stale read while a cancellation waits", func(c culprit) {
		c.fleet.Freeze()
		c.grow(2)
		c.ask(request{cancel: 1})
		c.ask(request{add: 1})
		c.setTarget(4)
	}, errOverShrunk},

	{"cancelling after the caller has left", func(c culprit) { c.grow(1); c.ask(request{cancel: 1})(codes.Canceled); c.setTarget(3) }, nil},
	{"cancelling after a later request's turn", func(c culprit) {
		c.grow(1)
		c.ask(request{cancel: 1})(codes.Canceled)
		c.ask(c.name(0))(codes.FailedPrecondition)
		c.setTarget(3)
	}, errOverShrunk},
	{"decrementing twice", func(c culprit) { c.grow(2); c.ask(c.name(0)); c.delete(0); c.delete(0) }, errOverShrunk},

	{"increasing by too much", func(c culprit) { c.ask(request{add: 1}); c.ask(request{add: 1}); c.setTarget(5) }, errOverGrown},
	{"increasing twice", func(c culprit) { c.ask(request{add: 2}); c.setTarget(4); c.setTarget(5) }, errOverGrown},
	{"increasing for a request that is then refused", func(c culprit) {
		defer c.ask(request{add: 1})(codes.OutOfRange)
		c.setTarget(4)
	}, errOverGrown},
	{"serving increases out of order", func(c culprit) { c.ask(request{add: 2}); c.grow(1); c.setTarget(6) }, nil},
	{"going as high as an unconfirmed increase", func(c culprit) {
		c.ask(request{add: 3})(codes.Unavailable)
		c.fleet.Fail(shared)
		c.ask(c.name(0))(codes.FailedPrecondition)
		c.ask(request{add: 1})
		c.setTarget(6)
	}, nil},

	{"passing the maximum", func(c culprit) { c.grow(4) }, errOutOfBounds},
	{"passing the minimum", func(c culprit) { c.ask(c.name(0)); c.ask(c.name(1)); c.delete(1); c.delete(0) }, errOutOfBounds},

	{"overwriting someone's increase", func(c culprit) { c.resize(2); c.ask(request{add: 1}); c.setTarget(4) }, errWindow},
	{"ending more machines than someone else did", func(c culprit) { c.resize(-1); c.setTarget(0) }, errUnnamedDeath},
	{"blaming someone else twice", func(c culprit) { c.resize(2); c.read(); c.setTarget(4); c.setTarget(3) }, errOverShrunk},
}

func TestAuditJudgesDeeds(t *testing.T) {
	for _, deed := range deeds {
		t.Run(deed.name, func(t *testing.T) {
			var fleet sim.Fleet
			spec := fleet.Add(sim.Spec{Name: shared, Min: 2, Max: 6, Size: 3})
			fleet.Update(shared, func(group *sim.Group) { group.LaunchDelay, group.DeleteDelay = time.Hour, time.Hour })
			var got error
			c := culprit{newAudit(&fleet, []sim.Spec{spec}, func(err error) { got = errors.Join(got, err) })}
			c.read()

			deed.act(c)
			if got == nil && strings.Contains(c.summary(), "window") {
				got = errWindow
			}
			if !errors.Is(got, deed.want) {
				t.Errorf("the audit found %v, want %v, after:\n%s", got, deed.want, c.history())
			}
		})
	}
}
