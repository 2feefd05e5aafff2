package soak

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/nodeweir/nodeweir/e2e/ground"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/internal/certs"
	"github.com/nodeweir/nodeweir/internal/state"
)

// fault is one kind of trouble. Each keeps its own time, so they overlap.
type fault struct {
	name string
	// strike returns the function that ends the trouble, or nil if none is needed.
	strike func(*run, *mathrand.Rand) (lift func())
	// early keeps it to the first half of the run.
	early bool
}

var faults = []fault{
	// A leak shows only in a process that is left alive.
	{name: "kill -9", strike: (*run).kill, early: true},
	{name: "throttling", strike: onCalls(sim.Fault{Effect: sim.Throttle})},
	{name: "5xx", strike: onCalls(sim.Fault{Effect: sim.Fail})},
	{name: "lost replies", strike: onWrites(sim.Fault{Effect: sim.LoseReply})},
	{name: "slow writes", strike: onWrites(sim.Fault{Delay: slowWrite})},
	{name: "stale reads", strike: func(r *run, _ *mathrand.Rand) func() { return r.audit.freeze() }},
	{name: "sold out", strike: (*run).sellOut},
	{name: "zone outage", strike: (*run).loseZone},
	{name: "another writer", strike: (*run).resizeShared},
	{name: "API server outage", strike: func(r *run, _ *mathrand.Rand) func() { return r.NodeweirAPI.Cut() }},
	{name: "stalled watches", strike: func(r *run, _ *mathrand.Rand) func() { return r.NodeweirAPI.Stall(ground.Watches) }},
	{name: "damaged state", strike: (*run).damageState},
	{name: "expired certificate", strike: (*run).expireCertificate},
}

// slowWrite outlasts an impatient caller.
const slowWrite = 700 * time.Millisecond

// inflict strikes once a round, at a random moment.
func (r *run) inflict(f fault, rounds int) {
	dice, span := r.dice(f.name), round
	if f.early {
		span /= 2
	}
	for range rounds {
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
		pause(r.ctx, length)
		if lift != nil {
			lift()
			r.audit.note("%s is over", f.name)
		}
		pause(r.ctx, span-length-lead)
	}
}

func onCalls(injected sim.Fault) func(*run, *mathrand.Rand) func() {
	return func(r *run, dice *mathrand.Rand) func() {
		aimed := injected
		aimed.Match = pick(dice, sim.Reads, sim.Writes, nil)
		return r.Cloud.Faults().Inject(aimed)
	}
}

func onWrites(injected sim.Fault) func(*run, *mathrand.Rand) func() {
	injected.Match = sim.Writes
	return func(r *run, _ *mathrand.Rand) func() { return r.Cloud.Faults().Inject(injected) }
}

// kill aims at the moment when a call has reached the cloud and is yet to be
// served. If none comes soon, any moment will do.
func (r *run) kill(dice *mathrand.Rand) (restart func()) {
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
		r.audit.forget()
		if err := r.Nodeweir.Start(r.ctx); err != nil {
			r.fail(err)
		}
	}
}

func (r *run) sellOut(dice *mathrand.Rand) (lift func()) {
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
func (r *run) loseZone(*mathrand.Rand) (lift func()) {
	pool := pools[slices.IndexFunc(pools, inDoomedZone)].Name
	resumeLaunches := r.failLaunches(pool)
	r.audit.replaceMachines(pool)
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

func (r *run) resizeShared(dice *mathrand.Rand) func() {
	r.audit.resize(shared, pick(dice, -2, -1, 1, 2))
	return nil
}

func (r *run) damageState(dice *mathrand.Rand) func() {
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

// expireCertificate puts in the place of the server's certificate one that
// differs only in having run out.
func (r *run) expireCertificate(*mathrand.Rand) func() {
	if err := r.backdateCertificate(); err != nil {
		r.fail(err)
	}
	return nil
}

func (r *run) backdateCertificate() error {
	root, rootErr := tls.LoadX509KeyPair(r.tlsFile(certs.RootCert), r.tlsFile("ca.key"))
	chain, chainErr := certutil.CertsFromFile(r.tlsFile(certs.ServerCert))
	if err := errors.Join(rootErr, chainErr); err != nil {
		return err
	}
	server := chain[0]
	server.NotAfter = time.Now().Add(-time.Minute)
	der, err := x509.CreateCertificate(rand.Reader, server, root.Leaf, server.PublicKey, root.PrivateKey)
	if err != nil {
		return err
	}
	encoded, err := certutil.EncodeCertificates(&x509.Certificate{Raw: der})
	if err != nil {
		return err
	}
	draft := r.tlsFile("expired.crt")
	return errors.Join(os.WriteFile(draft, encoded, 0o600), os.Rename(draft, r.tlsFile(certs.ServerCert)))
}

func (r *run) tlsFile(name string) string {
	return filepath.Join(filepath.Dir(r.Nodeweir.ExpanderCert()), name)
}
