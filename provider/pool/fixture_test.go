package pool_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

var errOutage = errors.New("outage")

// fixture is a Store over one cloud, in virtual time.
type fixture struct {
	*testing.T
	cloud  *cloudtest.Cloud
	config pool.Config
	store  *pool.Store
}

func inStyle(t *testing.T, style cloudtest.Style, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := cloudtest.New(style)
		test(&fixture{T: t, cloud: c, config: pool.Config{Clouds: []cloud.Cloud{c}}})
	})
}

func inBothStyles(t *testing.T, test func(*fixture)) {
	t.Helper()
	for _, style := range []cloudtest.Style{cloudtest.Counted, cloudtest.Named} {
		t.Run(string(style), func(t *testing.T) { inStyle(t, style, test) })
	}
}

// start loads a new Store and runs it until the test ends.
func (f *fixture) start() {
	f.Helper()
	store := pool.New(f.config)
	f.must(store.Load(f.Context()))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		store.Run(f.Context())
	}()
	f.Cleanup(func() { <-stopped })
	f.store = store
}

// startWith starts with one group, "a", of a size.
func (f *fixture) startWith(size int) {
	f.Helper()
	f.cloud.Add("a", size)
	f.start()
}

func (f *fixture) setMinAndMax(lowest, highest int) {
	f.config.Rules = config.PoolRules{{Match: "*", Pool: config.Pool{Min: &lowest, Max: &highest}}}
}

func (f *fixture) edit(change func(*cloudtest.Group)) { f.cloud.Edit("a", change) }

func (f *fixture) launch(n int) { f.edit(func(g *cloudtest.Group) { g.Launch(n) }) }

func (f *fixture) resize(target int) { f.edit(func(g *cloudtest.Group) { g.Resize(target) }) }

func (f *fixture) runOutOfCapacity() { f.edit((*cloudtest.Group).FailOrders) }

// call is the context of one call from the autoscaler.
func (f *fixture) call() context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), 5*time.Second)
	f.Cleanup(cancel)
	return ctx
}

func (f *fixture) increase(delta int) error { return f.store.Increase(f.call(), "a", delta, nil) }

func (f *fixture) decrease(n int) error { return f.store.DecreaseTargetSize(f.call(), "a", n) }

func (f *fixture) delete(ids ...string) error { return f.store.Delete(f.call(), "a", ids) }

func (f *fixture) pool(id string) *pool.Pool {
	f.Helper()
	all := f.store.Snapshot().All()
	i := slices.IndexFunc(all, func(p *pool.Pool) bool { return p.ID == id })
	if i < 0 {
		f.Fatalf("pool %q is not in the snapshot", id)
	}
	return all[i]
}

func (f *fixture) ids(state cloud.State) []string {
	f.Helper()
	var ids []string
	for _, instance := range f.pool("a").Instances {
		if instance.State == state {
			ids = append(ids, instance.ID)
		}
	}
	return ids
}

func (f *fixture) failed() int {
	f.Helper()
	return len(slices.DeleteFunc(slices.Clone(f.pool("a").Instances), func(instance cloud.Instance) bool { return instance.LaunchError == nil }))
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) fails(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("error = %v, want %v", err, want)
	}
}

// wantInSnapshot checks the snapshot's target, and that its instances add up to it.
func (f *fixture) wantInSnapshot(target int) {
	f.Helper()
	listed := len(f.ids(cloud.Running)) + len(f.ids(cloud.Ordered))
	if got := f.pool("a").Target; got != target || listed != target {
		f.Fatalf("the snapshot has target %d and %d instances, want %d", got, listed, target)
	}
}

// wantInCloud checks the cloud's target, and that only the named instances were terminated.
func (f *fixture) wantInCloud(target int, terminated ...string) {
	f.Helper()
	actual := f.cloud.Actual("a")
	if got := slices.Sorted(slices.Values(actual.Terminated)); actual.Target != target || len(actual.TerminatedByCloud) > 0 || !slices.Equal(got, terminated) {
		f.Fatalf("the cloud has target %d, %v terminated by name and %v by the cloud; want %d, %v and none", actual.Target, got, actual.TerminatedByCloud, target, terminated)
	}
}

func (f *fixture) wantCalls(method string, want int) {
	f.Helper()
	if got := f.cloud.Calls(method); got != want {
		f.Fatalf("%d calls to %s, want %d", got, method, want)
	}
}

// loseReply applies a call and reports that its outcome is unknown.
func loseReply(_ context.Context, _ cloudtest.Call, apply func()) error {
	apply()
	return cloud.ErrOutcomeUnknown
}

// once intercepts the first call and lets the others through.
func once(intercept cloudtest.Interceptor) cloudtest.Interceptor {
	first := make(chan struct{}, 1)
	return func(ctx context.Context, call cloudtest.Call, apply func()) error {
		select {
		case first <- struct{}{}:
			return intercept(ctx, call, apply)
		default:
			apply()
			return nil
		}
	}
}
