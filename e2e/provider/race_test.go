package provider

import (
	"testing"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// In these tests the group changes after the provider has read it and before
// its write arrives. GCE's writes are relative or by name. AWS takes only an
// absolute size, so some of what happens there can be corrected but not prevented.

func TestAnInstanceLaunchesDuringACancellation(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(2)
		old := f.running()
		require.NoError(f.T, f.increase(f.Context(), 2))
		f.beforeTheWrite(func(g *sim.Group) { launch(g, 1) })
		require.NoError(f.T, f.decrease(2))

		// AWS keeps the new instance. GCE deletes it, because the order was cancelled by name.
		want := map[string]int{"aws": 3, "gce": 2}[f.Name()]
		f.wantInCloud(want, want)
		f.wantReported(want)
		for i, node := range old {
			if got := f.running()[i].GetProviderID(); got != node.GetProviderID() {
				f.Errorf("%s has taken the place of %s", got, node.GetProviderID())
			}
		}
	})
}

func TestSomeoneElsesInstancesArriveDuringAnIncrease(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(2)
		f.beforeTheWrite(func(g *sim.Group) {
			g.Resize(6)
			launch(g, 4)
		})
		require.NoError(f.T, f.increase(f.Context(), 1))

		want := map[string]int{"aws": 6, "gce": 7}[f.Name()]
		f.wantInCloud(want, 6)
		f.eventually("their instances to show", func() bool { return len(f.instances(externalgrpc.InstanceStatus_instanceRunning)) == 6 })
		f.wantReported(want)
	})
}

func TestSomeoneElsesOrderArrivesDuringAnIncrease(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(2)
		f.beforeTheWrite(func(g *sim.Group) { g.Resize(6) })
		require.NoError(f.T, f.increase(f.Context(), 1))

		// On AWS their order is overwritten, which costs no instance.
		want := map[string]int{"aws": 3, "gce": 7}[f.Name()]
		f.wantInCloud(want, 2)
		f.eventually("the true target", func() bool { return f.target() == want })
	})
}

func TestSomeoneElseResizesDuringADelete(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(2)
		f.beforeTheWrite(func(g *sim.Group) {
			g.Resize(5)
			launch(g, 3)
		})
		require.NoError(f.T, f.delete(f.Context(), f.running()[0]))
		f.wantInCloud(4, 4)
		f.eventually("the true target", func() bool { return f.target() == 4 })
	})
}

func TestResizeSinceTheLastPollIsKept(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(2)
		f.update(func(g *sim.Group) { g.Resize(6) })
		require.NoError(f.T, f.increase(f.Context(), 1))
		f.wantReported(7)
		f.wantInCloud(7, 2)
	})
}
