package soak

import (
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
)

// culprit stands where nodeweir would, on a pool of three machines with bounds 2..5.
type culprit struct {
	*audit
	cloud sim.Cloud
}

func (c culprit) ask(r request) func(codes.Code, bool) { return c.open(shared, r) }

func (c culprit) do(change func(*sim.Group)) {
	c.fleet.Update(shared, change)
	c.check()
}

func (c culprit) setTarget(target int) { c.do(func(group *sim.Group) { group.Resize(target) }) }

func (c culprit) name(i int) request {
	return request{named: []string{c.cloud.Node(c.fleet.Group(shared).Instances[i]).Spec.ProviderID}}
}

func (c culprit) delete(i int) {
	c.do(func(group *sim.Group) { group.Delete(group.Instances[i].Name) })
}

func (c culprit) grow(delta int) {
	defer c.ask(request{add: delta})(codes.OK, true)
	c.setTarget(c.fleet.Group(shared).Target() + delta)
}

func (c culprit) cancelAsALaunchLands() {
	c.grow(1)
	c.ask(request{cancel: 1})
	c.do(func(group *sim.Group) { group.Launch(group.Instances[3].Name) })
	c.setTarget(3)
}

var misdeeds = []struct {
	name string
	act  func(culprit)
	// Where there is no fault, a window must have been counted.
	onAWS, onGCE error
}{
	{"deleting the wrong machine", func(c culprit) { c.ask(c.name(0)); c.delete(1) }, errUnnamedDeath, errUnnamedDeath},
	{"deleting after a refusal", func(c culprit) { c.ask(c.name(0))(codes.OutOfRange, true); c.delete(0) }, errUnnamedDeath, errUnnamedDeath},
	{"decreasing with no order to cancel", func(c culprit) { c.ask(request{cancel: 1}); c.setTarget(2) }, errUnnamedDeath, errUnnamedDeath},
	{"increasing twice", func(c culprit) { c.ask(request{add: 1}); c.setTarget(5) }, errOverGrown, errOverGrown},
	{"increasing twice after a lost request", func(c culprit) {
		c.ask(request{add: 1})(codes.Unavailable, false)
		c.grow(1)
		c.setTarget(5)
	}, errOverGrown, errOverGrown},
	{"decrementing twice", func(c culprit) { c.grow(2); c.ask(c.name(0)); c.delete(0); c.setTarget(3) }, errOverShrunk, errOverShrunk},
	{"passing the maximum", func(c culprit) { c.grow(3) }, errOutOfBounds, errOutOfBounds},
	{"passing the minimum", func(c culprit) { c.ask(c.name(0)); c.ask(c.name(1)); c.delete(1); c.delete(0) }, errOutOfBounds, errOutOfBounds},
	{"overwriting someone's increase", func(c culprit) { c.resize(shared, 2); c.setTarget(4) }, nil, errOverShrunk},
	{"ending more machines than someone else did", func(c culprit) { c.resize(shared, -1); c.setTarget(0) }, errUnnamedDeath, errUnnamedDeath},
	{"ending an old machine as a launch lands", culprit.cancelAsALaunchLands, nil, errUnnamedDeath},
}

func TestAuditCatchesMisdeeds(t *testing.T) {
	for _, misdeed := range misdeeds {
		for cloud, want := range map[sim.Cloud]error{awssim.New(): misdeed.onAWS, gcesim.New(): misdeed.onGCE} {
			t.Run(cloud.Name()+"/"+misdeed.name, func(t *testing.T) {
				defer cloud.Close()
				spec := sim.Spec{Name: shared, Min: 2, Max: 5, Size: 3, Zones: []string{"a"}}
				cloud.AddGroup(spec)
				cloud.Fleet().Update(shared, func(group *sim.Group) { group.LaunchDelay = time.Hour })
				var got error
				audit := newAudit(cloud, []sim.Spec{spec}, func(err error) { got = errors.Join(got, err) })

				misdeed.act(culprit{audit, cloud})
				if counted := strings.Contains(audit.summary(), "window"); !errors.Is(got, want) || want == nil && !counted {
					t.Errorf("the audit found %v, want %v, and counted:\n%s", got, want, audit.summary())
				}
			})
		}
	}
}
