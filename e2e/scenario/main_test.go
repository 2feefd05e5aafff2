package scenario

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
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

func launchingAWS() sim.Cloud { return awssim.New().AllowLaunchInstances() }

// Scenarios run in these variants. An unguarded variant shows the fault that the guard prevents.
var (
	guardedAWS   = namedVariant{"aws", Variant{AWS, config.Enforce, planes}}
	withLaunch   = namedVariant{"aws with LaunchInstances", Variant{launchingAWS, config.Enforce, planes}}
	guardedGCE   = namedVariant{"gce", Variant{gce, config.Enforce, planes}}
	unguardedAWS = namedVariant{"aws unguarded", Variant{AWS, config.Disabled, planes}}
	unguardedGCE = namedVariant{"gce unguarded", Variant{gce, config.Disabled, planes}}
)

type namedVariant struct {
	name string
	Variant
}

func runVariants(t *testing.T, variants []namedVariant, scenario func(*testing.T, Variant)) {
	t.Helper()
	t.Parallel()
	for _, variant := range variants {
		t.Run(variant.name, func(t *testing.T) {
			t.Parallel()
			scenario(t, variant.Variant)
		})
	}
}

func on(variants ...namedVariant) []namedVariant { return variants }

// defaultVariant is for a scenario that does not depend on the cloud and has no fault to show. It
// marks the test as parallel.
func defaultVariant(t *testing.T) Variant {
	t.Helper()
	t.Parallel()
	return guardedAWS.Variant
}

func autoscalerForgetsOrders(t *testing.T) bool {
	t.Helper()
	return require.Value(autoscaler.ForgetsOrders())(t)
}

// skipUnlessOrdersAreForgotten is for a scenario that restarts the autoscaler to make it ask again.
func skipUnlessOrdersAreForgotten(t *testing.T) {
	t.Helper()
	if !autoscalerForgetsOrders(t) {
		t.Skip("before 1.36, a restarted autoscaler still waits for the nodes that it has ordered")
	}
}

// wantAdded requires exactly the needed nodes with the guard on, and more with it off.
func wantAdded(t *testing.T, variant Variant, env *testenv.Environment, needed int, pools ...string) {
	t.Helper()
	added := env.Added(pools...)
	t.Logf("needed %d, added %d %v", needed, added, pools)
	if variant.guarded() && added != needed {
		t.Errorf("added %d nodes %v, want %d", added, pools, needed)
	}
	if !variant.guarded() && added <= needed {
		t.Errorf("added %d nodes %v without the guard: the fault did not show", added, pools)
	}
}

// wantOneWithoutVeto requires that one node was added, and that no request was vetoed.
func wantOneWithoutVeto(t *testing.T, env *testenv.Environment, pools ...string) {
	t.Helper()
	wantAdded(t, guardedAWS.Variant, env, 1, pools...)
	if all, vetoes := env.Verdicts(), env.Verdicts("veto"); all == 0 || vetoes > 0 {
		t.Errorf("%d of the guard's %d verdicts were vetoes, want some verdict and no veto", vetoes, all)
	}
}

// wantReason requires that the guard, if it is on, recorded an Event with this reason on a pod.
func wantReason(variant Variant, env *testenv.Environment, reason string) {
	if variant.guarded() {
		env.Await("a "+reason+" Event", func() bool {
			return slices.ContainsFunc(env.Events(), func(event corev1.Event) bool { return event.Reason == reason })
		})
	}
}
