package soak

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

// fault is one kind of failure. Each has its own schedule, so they overlap.
type fault struct {
	// name also seeds the fault's schedule, so changing it changes what a seed does.
	name string
	// inject starts the fault, and returns the function that stops it, or nil if none is needed.
	inject func(*run, *rand.Rand) (stop func())
	// every is the interval in which the fault is injected once. The default is a round.
	every time.Duration
	// early keeps it to the first half of the run.
	early bool
	// busy adds writes while the fault lasts, for a fault that matters only during writes.
	busy bool
}

var faults = []fault{
	// A leak shows only in a process that is left alive.
	{name: "kill -9", inject: (*run).kill, every: round / 2, early: true},
	{name: "throttling", inject: onCalls(sim.Fault{Effect: sim.Throttle})},
	{name: "5xx", inject: onCalls(sim.Fault{Effect: sim.Fail})},
	{name: "lost replies", inject: onWrites(sim.Fault{Effect: sim.LoseReply}), busy: true},
	{name: "slow writes", inject: onWrites(sim.Fault{Delay: slowWrite})},
	{name: "stale reads", inject: (*run).freeze, busy: true},
	// These are frequent so that some fall where no other fault stops the writes.
	{name: "briefly stale reads", inject: (*run).freeze, every: round / 3, busy: true},
	{name: "sold out", inject: (*run).exhaustCapacity},
	{name: "zone outage", inject: (*run).loseZone},
	{name: "another writer", inject: (*run).resizeShared},
	{name: "prices change", inject: (*run).swapPrices},
	{name: "API server outage", inject: func(r *run, _ *rand.Rand) func() { return r.NodeweirAPI.Disconnect() }},
	{name: "stalled watches", inject: func(r *run, _ *rand.Rand) func() { return r.NodeweirAPI.Stall(testenv.Watches) }},
	{name: "watches stall during a drain", inject: (*run).stallDuringDrain},
	{name: "damaged state", inject: (*run).damageState},
	{name: "expired certificate", inject: (*run).expireCertificate},
}

// slowWrite is longer than the shortest timeout that a caller uses.
const slowWrite = 700 * time.Millisecond

// injectRepeatedly injects the fault once in each of its intervals, at a random moment.
func (r *run) injectRepeatedly(f fault, rounds int, churn func(length time.Duration, stream uint64)) {
	rng, span, total := r.rng(f.name), cmp.Or(f.every, round), time.Duration(rounds)*round
	if f.early {
		total /= 2
	}
	for range total / span {
		length := between(rng, time.Second, span/6)
		if rng.IntN(5) == 0 {
			length *= 4 // This can outlast the ten seconds that nodeweir waits to confirm a write.
		}
		lead, end := between(rng, 0, span-length), time.Now().Add(span)
		if !pause(r.ctx, lead) {
			return
		}
		r.checker.note("%s starts", f.name)
		stop := f.inject(r, rng)
		if f.busy {
			churn(length, rng.Uint64())
		}
		pause(r.ctx, length)
		if stop != nil {
			stop()
			r.checker.note("%s is over", f.name)
		}
		pause(r.ctx, time.Until(end))
	}
}

func onCalls(injected sim.Fault) func(*run, *rand.Rand) func() {
	return func(r *run, rng *rand.Rand) func() {
		targeted := injected
		targeted.Match = pick(rng, sim.Reads, sim.Writes, nil)
		return r.Cloud.Faults().Inject(targeted)
	}
}

func onWrites(injected sim.Fault) func(*run, *rand.Rand) func() {
	injected.Match = sim.Writes
	return func(r *run, _ *rand.Rand) func() { return r.Cloud.Faults().Inject(injected) }
}

// kill tries to kill nodeweir while one of its calls has reached the cloud but has not been
// served. If no call comes soon, it kills nodeweir anyway.
func (r *run) kill(rng *rand.Rand) (restart func()) {
	waiting, hit := context.WithCancel(r.ctx)
	defer hit()
	kill := sync.OnceFunc(func() {
		r.Nodeweir.Kill()
		hit()
	})
	disarm := r.Cloud.Faults().Inject(sim.Fault{Match: pick(rng, sim.Writes, sim.Writes, sim.Reads), Times: 1, Before: kill})
	pause(waiting, 2*time.Second)
	disarm()
	kill()
	r.checker.note("nodeweir is dead")

	return func() {
		r.configuring.Lock()
		defer r.configuring.Unlock()
		r.checker.restart()
		r.expireLease()
		if err := r.Nodeweir.Start(r.ctx); err != nil {
			r.fail(err)
		}
	}
}

// expireLease spares the next process a wait that is longer than the time between two kills.
func (r *run) expireLease() {
	if err := r.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(r.ctx, disruption.LeaseName, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		r.fail(err)
	}
}

func (r *run) freeze(*rand.Rand) (unfreeze func()) { return r.Cloud.Fleet().Freeze() }

func (r *run) exhaustCapacity(rng *rand.Rand) (stop func()) {
	// A pool's launches fail for one reason at a time.
	return r.failLaunches(pick(rng, slices.DeleteFunc(slices.Clone(pools), inOutageZone)...).Name)
}

func inOutageZone(spec sim.Spec) bool { return slices.Contains(spec.Zones, outageZone) }

func (r *run) failLaunches(pool string) (stop func()) {
	set := func(failure *sim.Failure) {
		r.Cloud.Fleet().Update(pool, func(group *sim.Group) { group.Failure = failure })
	}
	set(&sim.Failure{})
	return func() { set(nil) }
}

// loseZone terminates a zone's instances and fails their replacements. On GCE, whose API is zonal,
// calls to that zone fail too.
func (r *run) loseZone(*rand.Rand) (stop func()) {
	pool := pools[slices.IndexFunc(pools, inOutageZone)].Name
	resumeLaunches := r.failLaunches(pool)
	r.Cloud.Fleet().Update(pool, func(group *sim.Group) {
		for _, instance := range slices.Clone(group.Instances) {
			if instance.Phase == sim.Running {
				group.Replace(instance.Name)
			}
		}
	})
	gce, zonal := r.Cloud.(*gcesim.Cloud)
	if !zonal {
		return resumeLaunches
	}
	gce.Behave(gcesim.Behaviour{Unreachable: []string{gcesim.Region + "-" + outageZone}})
	return func() {
		gce.Behave(gcesim.Behaviour{})
		resumeLaunches()
	}
}

func (r *run) resizeShared(rng *rand.Rand) func() {
	r.checker.resize(pick(rng, -2, -1, 1, 2))
	return nil
}

func (r *run) damageState(rng *rand.Rand) func() {
	configMaps := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	for _, name := range []string{state.TemplatesName, state.StatusName} {
		damage := pick(rng, nil, truncate, func(c *corev1.ConfigMap) { c.Data = map[string]string{"format": "what?"} })
		stored, err := configMaps.Get(r.ctx, name, metav1.GetOptions{})
		switch {
		case err != nil:
		case damage == nil:
			err = configMaps.Delete(r.ctx, name, metav1.DeleteOptions{})
		default:
			damage(stored)
			stored.ResourceVersion = ""
			_, err = configMaps.Update(r.ctx, stored, metav1.UpdateOptions{})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			r.fail(err)
		}
	}
	return nil
}

func truncate(c *corev1.ConfigMap) {
	for key, content := range c.BinaryData {
		c.BinaryData[key] = content[:len(content)/2]
	}
}
