package provider

import (
	"testing"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// In these tests the group changes after the provider has read it and before
// its write arrives. GCE's writes are relative or by name. AWS takes only an
// absolute size, so some of what happens there can be mended but not prevented.

func TestLaunchLandsDuringACancellation(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(2)
		old := r.running()
		require.NoError(r.T, r.increase(r.Context(), 2))
		r.beforeTheWrite(func(g *sim.Group) { land(g, 1) })
		require.NoError(r.T, r.decrease(2))

		// AWS keeps the newcomer. GCE was told its name, when it was an order.
		want := map[string]int{"aws": 3, "gce": 2}[r.Name()]
		r.holds(want, want)
		r.shows(want)
		for i, node := range old {
			if got := r.running()[i].GetProviderID(); got != node.GetProviderID() {
				r.Errorf("%s has taken the place of %s", got, node.GetProviderID())
			}
		}
	})
}

func TestSomeoneElsesMachinesArriveDuringAnIncrease(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(2)
		r.beforeTheWrite(func(g *sim.Group) {
			g.Resize(6)
			land(g, 4)
		})
		require.NoError(r.T, r.increase(r.Context(), 1))

		want := map[string]int{"aws": 6, "gce": 7}[r.Name()]
		r.holds(want, 6)
		r.eventually("their machines to show", func() bool { return len(r.instances(externalgrpc.InstanceStatus_instanceRunning)) == 6 })
		r.shows(want)
	})
}

func TestSomeoneElsesOrderArrivesDuringAnIncrease(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(2)
		r.beforeTheWrite(func(g *sim.Group) { g.Resize(6) })
		require.NoError(r.T, r.increase(r.Context(), 1))

		// On AWS their order is overwritten, which costs no machine.
		want := map[string]int{"aws": 3, "gce": 7}[r.Name()]
		r.holds(want, 2)
		r.eventually("the true target", func() bool { return r.target() == want })
	})
}

func TestSomeoneElseResizesDuringADelete(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(2)
		r.beforeTheWrite(func(g *sim.Group) {
			g.Resize(5)
			land(g, 3)
		})
		require.NoError(r.T, r.delete(r.Context(), r.running()[0]))
		r.holds(4, 4)
		r.eventually("the true target", func() bool { return r.target() == 4 })
	})
}

func TestResizeSinceTheLastPollIsKept(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(2)
		r.update(func(g *sim.Group) { g.Resize(6) })
		require.NoError(r.T, r.increase(r.Context(), 1))
		r.shows(7)
		r.holds(7, 2)
	})
}
