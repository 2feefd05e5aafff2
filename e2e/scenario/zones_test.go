package scenario

import (
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
)

func TestSoldOutIsKnownAtOnce(t *testing.T) {
	runVariants(t, on(withLaunch), func(t *testing.T, variant Variant) {
		soldOut := []string{"first", "second"}
		env := variant.start(t,
			testenv.Pool{Spec: sim.Spec{Name: soldOut[0], Zones: []string{"b"}}},
			testenv.Pool{Spec: sim.Spec{Name: soldOut[1], Zones: []string{"c"}}},
			xlarge)
		for _, pool := range soldOut {
			env.Cloud.Fleet().Update(pool, func(group *sim.Group) { group.Failure = &sim.Failure{} })
		}
		env.Cloud.Faults().Inject(sim.Fault{Match: sim.Writes, Delay: testenv.Scaled(time.Second)})
		env.Deploy(onePodPerNode("web", 1))
		env.StartAutoscaler()
		env.Await("the first call", func() bool { return env.Cloud.Faults().Calls(sim.Writes) > 0 })
		began, loops := time.Now(), env.LoopsBegun()
		env.Await("an instance in the third pool", func() bool { return env.Added(xlarge.Name) > 0 })
		took, loops := time.Since(began).Round(100*time.Millisecond), env.LoopsBegun()-loops
		t.Logf("the third pool had its instance %v and %d loops after the first call", took, loops)
		if loops > 3 || testenv.RealTime() && took > 5*time.Second {
			t.Error("want it within 5s, at one loop for each pool")
		}
		awaitSteadyState(env)
		wantOneWithoutVeto(t, env)
		for _, pool := range soldOut {
			if tries := len(env.Cloud.Fleet().Group(pool).Launches); tries != 1 {
				t.Errorf("%s was tried %d times", pool, tries)
			}
		}
	})
}
