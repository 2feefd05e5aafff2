package scenario

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/internal/config"
)

func TestMain(m *testing.M) {
	// Scenarios mostly wait, so by default more of them run than there are cores.
	_ = flag.Set("test.parallel", fmt.Sprint(min(4*runtime.GOMAXPROCS(0), 16)))
	if _, err := nodeweir.Binary(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println("autoscaler:", autoscaler.Describe())
	defer planes.Close()
	m.Run()
}

var planes = &controlplane.Cache{}

func gce() sim.Cloud { return gcesim.New() }

// The stages. One without the guard shows the fault that the others prevent.
var (
	onAWS  = namedStage{"aws", Stage{AWS, config.Enforce, planes}}
	onGCE  = namedStage{"gce", Stage{gce, config.Enforce, planes}}
	offAWS = namedStage{"aws unguarded", Stage{AWS, config.Disabled, planes}}
	offGCE = namedStage{"gce unguarded", Stage{gce, config.Disabled, planes}}
)

type namedStage struct {
	name string
	Stage
}

func play(t *testing.T, stages []namedStage, scenario func(*testing.T, Stage)) {
	t.Helper()
	t.Parallel()
	for _, stage := range stages {
		t.Run(stage.name, func(t *testing.T) {
			t.Parallel()
			scenario(t, stage.Stage)
		})
	}
}

func on(stages ...namedStage) []namedStage { return stages }

// alone plays a scenario in which the cloud has no part and there is no fault to show.
func alone(t *testing.T) Stage {
	t.Helper()
	t.Parallel()
	return onAWS.Stage
}

// wantAdded demands exactly the needed nodes with the guard on, and more with it off.
func wantAdded(t *testing.T, stage Stage, g *testenv.Environment, needed int, pools ...string) {
	t.Helper()
	added := g.Added(pools...)
	t.Logf("needed %d, added %d %v", needed, added, pools)
	if stage.guarded() && added != needed {
		t.Errorf("added %d nodes %v, want %d", added, pools, needed)
	}
	if !stage.guarded() && added <= needed {
		t.Errorf("added %d nodes %v without the guard: the fault did not show", added, pools)
	}
}

// wantOneAtOnce demands one node, with no request turned down before it.
func wantOneAtOnce(t *testing.T, g *testenv.Environment, pools ...string) {
	t.Helper()
	wantAdded(t, onAWS.Stage, g, 1, pools...)
	if all, vetoes := g.Verdicts(), g.Verdicts("veto"); all == 0 || vetoes > 0 {
		t.Errorf("%d of the guard's %d verdicts were vetoes, want some verdict and no veto", vetoes, all)
	}
}

// wantReason demands that the guard, if it is on, told a pod why it was held.
func wantReason(stage Stage, g *testenv.Environment, reason string) {
	if stage.guarded() {
		g.Await("a "+reason+" Event", func() bool {
			return slices.ContainsFunc(g.Events(), func(event corev1.Event) bool { return event.Reason == reason })
		})
	}
}
