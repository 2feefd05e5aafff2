package contract

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/option"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/gce"
	"github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// autoscalerDeadline is the grpc_timeout that nodeweir gives the autoscaler.
const autoscalerDeadline = 30 * time.Second

// served is the provider in front of a real SDK and a simulator, in virtual time.
// Its pool has bounds 0..6, three machines that are Nodes, and launches that wait.
type served struct {
	*testing.T
	subject
	group  cloud.Group
	nodes  *clustertest.Cluster
	store  *pool.Store
	server *provider.Server
}

func serveAWS(t *testing.T, test func(*served)) {
	t.Helper()
	inAWS(t, func(t *testing.T, a *awsAccount) { test(serve(t, a.subject)) })
}

func serveGCE(t *testing.T, test func(*served)) {
	t.Helper()
	project := gcesim.New()
	t.Cleanup(project.Close)
	setEnv(t, project.Env())
	synctest.Test(t, func(t *testing.T) {
		c, err := gce.New(t.Context(), project.Selection(), slog.New(slog.DiscardHandler), option.WithHTTPClient(&http.Client{Transport: project}))
		require.NoError(t, err)
		test(serve(t, subject{Cloud: c, addGroup: project.AddGroup, sim: project}))
	})
}

func serveEachCloud(t *testing.T, test func(*served)) {
	t.Helper()
	t.Run("aws", func(t *testing.T) { serveAWS(t, test) })
	t.Run("gce", func(t *testing.T) { serveGCE(t, test) })
}

func serve(t *testing.T, account subject) *served {
	s := &served{T: t, subject: account, group: account.add(t, sim.Spec{Size: 3}), nodes: &clustertest.Cluster{}}
	s.change(func(g *sim.Group) { g.LaunchDelay, g.DeleteDelay = time.Hour, time.Hour })
	s.join()
	rules := config.PoolRules{{Match: "*", Pool: config.Pool{Max: new(6)}}}
	s.store = pool.New(pool.Config{Clouds: []cloud.Cloud{account.Cloud}, Rules: rules, Nodes: s.nodes})
	require.NoError(t, s.store.Load(t.Context()))
	s.server = provider.NewServer(provider.Config{Pools: s.store, Templates: template.New(template.Config{})})

	var running sync.WaitGroup
	running.Go(func() { s.store.Run(t.Context()) })
	t.Cleanup(running.Wait)
	time.Sleep(20 * time.Second)
	return s
}

func (s *served) change(change func(*sim.Group)) { s.update(s.group, change) }

// join makes a Node of each running machine that is not one yet.
func (s *served) join() {
	for _, instance := range s.sim.Fleet().Group(s.group.Name).Instances {
		id := s.sim.Node(instance).Spec.ProviderID
		if _, joined := s.nodes.Node(id); !joined && instance.Phase == sim.Running {
			s.nodes.Put(clustertest.Node(id))
		}
	}
}

// during keeps a fault in force for a while.
func (s *served) during(span time.Duration, fault sim.Fault) {
	time.AfterFunc(span, s.sim.Faults().Inject(fault))
}

func (s *served) call() context.Context {
	ctx, cancel := context.WithTimeout(s.Context(), autoscalerDeadline)
	s.Cleanup(cancel)
	return ctx
}

func (s *served) increase(delta int32) error {
	ctx := s.call()
	_, err := s.server.NodeGroupIncreaseSize(ctx, &externalgrpc.NodeGroupIncreaseSizeRequest{Id: s.group.ID, Delta: delta})
	if ctx.Err() != nil {
		s.Error("the answer came after the autoscaler's deadline")
	}
	return err
}

func (s *served) decrease(n int) error { return s.store.DecreaseTargetSize(s.call(), s.group.ID, n) }

func (s *served) delete(ids ...string) error { return s.store.Delete(s.call(), s.group.ID, ids) }

func (s *served) pool() *pool.Pool {
	s.Helper()
	return require.Value(s.store.Find(s.group.ID))(s.T)
}

func (s *served) ids(state cloud.State) []string {
	s.Helper()
	return idsIn(cloud.Group{Instances: s.pool().Instances}, state)
}

// wantTarget checks the cloud's target, and that it has terminated no instance by its own choice.
func (s *served) wantTarget(target int) {
	s.Helper()
	if g := s.sim.Fleet().Group(s.group.Name); g.Target() != target || len(g.TerminatedByCloud) > 0 {
		s.Fatalf("the cloud has target %d and %v terminated by the cloud, want %d and none", g.Target(), g.TerminatedByCloud, target)
	}
}

// staysAt is wantTarget, now and again once no fault, stale read or pending write remains.
func (s *served) staysAt(target int) {
	s.Helper()
	s.wantTarget(target)
	time.Sleep(10 * time.Minute)
	if s.wantTarget(target); s.pool().Target != target {
		s.Fatalf("the pool shows target %d, want %d", s.pool().Target, target)
	}
}

// within checks that a call succeeds, and how much virtual time it takes.
func (s *served) within(limit time.Duration, call func() error) {
	s.Helper()
	began := time.Now()
	require.NoError(s.T, call())
	if took := time.Since(began); took > limit {
		s.Errorf("it took %v, want at most %v", took, limit)
	}
}
