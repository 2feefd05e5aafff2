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
)

// fault is one kind of trouble. Each keeps its own time, so they overlap.
type fault struct {
	name string
	// strike returns the function that ends the trouble, or nil if none is needed.
	strike func(*run, *rand.Rand) (lift func())
	// every is the span in which it strikes once. The default is a round.
	every time.Duration
	// early keeps it to the first half of the run.
	early bool
	// busy adds writes while it lasts, for a fault that does harm only if it meets some.
	busy bool
}

var faults = []fault{
	// A leak shows only in a process that is left alive.
	{name: "kill -9", strike: (*run).kill, every: round / 2, early: true},
	{name: "throttling", strike: onCalls(sim.Fault{Effect: sim.Throttle})},
	{name: "5xx", strike: onCalls(sim.Fault{Effect: sim.Fail})},
	{name: "lost replies", strike: onWrites(sim.Fault{Effect: sim.LoseReply}), busy: true},
	{name: "slow writes", strike: onWrites(sim.Fault{Delay: slowWrite})},
	{name: "stale reads", strike: (*run).freeze, busy: true},
	// These are frequent so that some fall where no other fault stops the writes.
	{name: "briefly stale reads", strike: (*run).freeze, every: round / 3, busy: true},
	{name: "sold out", strike: (*run).sellOut},
	{name: "zone outage", strike: (*run).loseZone},
	{name: "another writer", strike: (*run).resizeShared},
	{name: "API server outage", strike: func(r *run, _ *rand.Rand) func() { return r.NodeweirAPI.Disconnect() }},
	{name: "stalled watches", strike: func(r *run, _ *rand.Rand) func() { return r.NodeweirAPI.Stall(testenv.Watches) }},
	{name: "damaged state", strike: (*run).damageState},
	{name: "expired certificate", strike: (*run).expireCertificate},
}

// slowWrite outlasts an impatient caller.
const slowWrite = 700 * time.Millisecond

// inflict strikes once in each span, at a random moment.
func (r *run) inflict(f fault, rounds int, churn func(length time.Duration, stream uint64)) {
	dice, span, total := r.dice(f.name), cmp.Or(f.every, round), time.Duration(rounds)*round
	if f.early {
		total /= 2
	}
	for range total / span {
		length := between(dice, time.Second, span/6)
		if dice.IntN(5) == 0 {
			length *= 4 // This can outlast the ten seconds in which nodeweir settles a write.
		}
		lead := between(dice, 0, span-length)
		if !pause(r.ctx, lead) {
			return
		}
		r.audit.note("%s strikes", f.name)
		lift := f.strike(r, dice)
		if f.busy {
			churn(length, dice.Uint64())
		}
		pause(r.ctx, length)
		if lift != nil {
			lift()
			r.audit.note("%s is over", f.name)
		}
		pause(r.ctx, span-length-lead)
	}
}

func onCalls(injected sim.Fault) func(*run, *rand.Rand) func() {
	return func(r *run, dice *rand.Rand) func() {
		aimed := injected
		aimed.Match = pick(dice, sim.Reads, sim.Writes, nil)
		return r.Cloud.Faults().Inject(aimed)
	}
}

func onWrites(injected sim.Fault) func(*run, *rand.Rand) func() {
	injected.Match = sim.Writes
	return func(r *run, _ *rand.Rand) func() { return r.Cloud.Faults().Inject(injected) }
}

// kill aims at the moment when a call has reached the cloud and is yet to be
// served. If none comes soon, any moment will do.
func (r *run) kill(dice *rand.Rand) (restart func()) {
	waiting, hit := context.WithCancel(r.ctx)
	defer hit()
	kill := sync.OnceFunc(func() {
		r.Nodeweir.Kill()
		hit()
	})
	disarm := r.Cloud.Faults().Inject(sim.Fault{Match: pick(dice, sim.Writes, sim.Writes, sim.Reads), Times: 1, Before: kill})
	pause(waiting, 2*time.Second)
	disarm()
	kill()
	r.audit.note("nodeweir is dead")

	return func() {
		r.audit.restart()
		if err := r.Nodeweir.Start(r.ctx); err != nil {
			r.fail(err)
		}
	}
}

func (r *run) freeze(*rand.Rand) (thaw func()) { return r.Cloud.Fleet().Freeze() }

func (r *run) sellOut(dice *rand.Rand) (lift func()) {
	// A pool's launches fail for one reason at a time.
	return r.failLaunches(pick(dice, slices.DeleteFunc(slices.Clone(pools), inDoomedZone)...).Name)
}

func inDoomedZone(spec sim.Spec) bool { return slices.Contains(spec.Zones, doomedZone) }

func (r *run) failLaunches(pool string) (lift func()) {
	set := func(failure *sim.Failure) {
		r.Cloud.Fleet().Update(pool, func(group *sim.Group) { group.Failure = failure })
	}
	set(&sim.Failure{})
	return func() { set(nil) }
}

// loseZone ends a zone's machines and fails their replacements. On GCE, whose
// API is zonal, its calls fail too.
func (r *run) loseZone(*rand.Rand) (lift func()) {
	pool := pools[slices.IndexFunc(pools, inDoomedZone)].Name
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
	gce.Behave(gcesim.Behaviour{Unreachable: []string{gcesim.Region + "-" + doomedZone}})
	return func() {
		gce.Behave(gcesim.Behaviour{})
		resumeLaunches()
	}
}

func (r *run) resizeShared(dice *rand.Rand) func() {
	r.audit.resize(pick(dice, -2, -1, 1, 2))
	return nil
}

func (r *run) damageState(dice *rand.Rand) func() {
	configMaps := r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	for _, name := range []string{state.TemplatesName, state.StatusName} {
		damage := pick(dice, nil, truncate, func(c *corev1.ConfigMap) { c.Data = map[string]string{"format": "what?"} })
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
