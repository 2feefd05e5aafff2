package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
)

var (
	seed     = flag.Uint64("seed", 1, "the seed of the faults and requests; 0 picks one")
	duration = flag.Duration("duration", round, "how long faults are injected, rounded up to whole rounds")
)

const (
	// round is the time in which each fault is injected at least once.
	round = 24 * time.Second

	withLaunchInstances = "aws with LaunchInstances"

	poolLabel = "pool"
	// shared is the only pool that someone else resizes, so that the allowance
	// made for that can hide nothing in the others.
	shared     = "shared"
	outageZone = "b"
)

// pools are small, so that requests often meet their bounds.
var pools = []sim.Spec{
	{Name: "home", Min: 1, Max: 6, Size: 2, Zones: []string{"a"}},
	{Name: "away", Min: 0, Max: 5, Size: 1, Zones: []string{outageZone}},
	{Name: shared, Min: 1, Max: 6, Size: 3, Zones: []string{"a", "c"}},
}

var allPools = slices.Concat(pools, movePools)

func TestSoak(t *testing.T) {
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1e9)
	}
	rounds := max(1, int((*duration+round-1)/round))
	t.Logf("to repeat: make soak SEED=%d DURATION=%v", *seed, time.Duration(rounds)*round)

	for name, cloud := range map[string]func() sim.Cloud{
		"aws":               func() sim.Cloud { return awssim.New() },
		withLaunchInstances: func() sim.Cloud { return awssim.New().AllowLaunchInstances() },
		"gce":               func() sim.Cloud { return gcesim.New() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, cloud, name == withLaunchInstances)
			fresh := r.resourceUsage()
			r.runFaults(rounds)
			if !t.Failed() {
				r.wantRecovery()
				r.wantNoLeak(fresh)
			}
			if name == withLaunchInstances {
				r.wantNoCancellation()
			}
			t.Log(r.checker.summary())
		})
	}
}

// run is one cloud's soak.
type run struct {
	*testenv.Environment
	t       *testing.T
	checker *checker
	drains  *drainChecker
	// ctx is cancelled at the first violation, so that the violation is at the end of the logs.
	ctx  context.Context
	stop context.CancelFunc

	autoscalerRestarts int

	// configuring guards nodeweir's config, which is baseConfig with the prices that make movePools[cheap] the cheaper.
	configuring sync.Mutex
	baseConfig  string
	cheap       int
}

func start(t *testing.T, cloud func() sim.Cloud, launchesDirectly bool) *run {
	setup := testenv.Setup{Cloud: cloud}
	for _, spec := range allPools {
		if spec.Labels == nil {
			spec.Labels = map[string]string{poolLabel: spec.Name}
		}
		setup.Pools = append(setup.Pools, testenv.Pool{Spec: spec})
	}
	r := &run{Environment: testenv.Start(t, setup), t: t}
	r.ctx, r.stop = context.WithCancel(t.Context())
	for _, spec := range allPools {
		r.Cloud.Fleet().Update(spec.Name, func(group *sim.Group) {
			group.LaunchDelay, group.DeleteDelay = time.Second, 2*time.Second
			// The cloud would otherwise keep the bounds for nodeweir.
			group.Spec.Min, group.Spec.Max = 0, 100
		})
	}

	r.checker = newChecker(r.Cloud.Fleet(), allPools, r.readCluster, r.fail)
	if launchesDirectly {
		r.checker.expectDirectLaunches()
	}
	r.drains = newDrainChecker(r.checker)
	r.SetObserver(r.observe)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("what led to it:\n%s", r.checker.history())
		}
	})

	r.startMoves()
	r.Create(workloads()...)
	r.StartAutoscaler()
	return r
}

// runFaults runs the faults and the traffic, and returns when the last fault is over.
func (r *run) runFaults(rounds int) {
	var injecting, working sync.WaitGroup
	ctx, cancel := context.WithCancel(r.ctx)
	defer working.Wait()
	defer cancel()
	working.Go(func() { r.changeWorkloads(ctx, rounds) })
	working.Go(func() { r.changeBurst(ctx, rounds) })
	for _, spec := range pools {
		working.Go(func() { r.resizeAtRandom(ctx, spec.Name, rounds) })
	}
	churn := func(length time.Duration, stream uint64) {
		for _, spec := range pools {
			working.Go(func() { r.churn(ctx, spec.Name, length, stream) })
		}
	}

	for _, f := range faults {
		injecting.Go(func() { r.injectRepeatedly(f, rounds, churn) })
	}
	defer injecting.Wait()
	for range time.Duration(rounds)*round/backoff - 1 {
		if pause(ctx, backoff) {
			r.resetBackoffs()
		}
	}
}

// backoff stands for the five minutes for which the autoscaler avoids a pool
// after a failure.
const backoff = 8 * time.Second

// resetBackoffs restarts the autoscaler, which also abandons any call under way.
func (r *run) resetBackoffs() {
	r.autoscalerRestarts++
	r.StopAutoscaler()
	r.StartAutoscaler()
}

// wantNoCancellation finds in nodeweir's log any cancellation that the checker took for an increase.
// An abandoned order makes no write, and so shows only there.
func (r *run) wantNoCancellation() {
	log, err := os.ReadFile(r.Nodeweir.Log())
	r.Must(err)
	counts := map[string]int{}
	for line := range bytes.Lines(log) {
		var entry struct {
			Msg   string
			Count int
		}
		if json.Unmarshal(line, &entry) == nil {
			counts[entry.Msg] += entry.Count
		}
	}
	r.t.Logf("orders abandoned: %d", counts["orders abandoned"])
	if n := counts["orders cancelled"]; n > 0 {
		r.t.Errorf("%v: the log has %d such orders", errRiskyCancellation, n)
	}
}

// fail ends the run from any goroutine.
func (r *run) fail(err error) {
	if r.ctx.Err() == nil {
		r.t.Error(err)
		r.stop()
	}
}

// rng gives each actor its own random sequence, so that what it does and when depends on the seed
// alone.
func (r *run) rng(actor string) *rand.Rand {
	stream := fnv.New64a()
	_, _ = fmt.Fprint(stream, r.Cloud.Name(), actor)
	return rand.New(rand.NewPCG(*seed, stream.Sum64()))
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func between(rng *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(rng.Float64()*float64(most-least))
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
