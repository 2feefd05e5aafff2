package contract

import (
	"context"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// gcePools is the provider as the autoscaler sees it. Nothing polls: a test
// calls relist where the poller would list.
type gcePools struct {
	*pool.Store
	server *provider.Server
	t      *testing.T
}

func (s gceSubject) pools(t *testing.T) gcePools {
	t.Helper()
	store := pool.New(pool.Config{Clouds: []cloud.Cloud{s.Cloud}})
	p := gcePools{store, provider.NewServer(provider.Config{Pools: store, Templates: template.New(template.Config{}), HasAlternative: func(string) bool { return true }}), t}
	p.relist()
	return p
}

func (p gcePools) relist() {
	p.t.Helper()
	require.NoError(p.t, p.Load(p.t.Context()))
}

func (p gcePools) pool(id string) *pool.Pool {
	p.t.Helper()
	return require.Value(p.Find(id))(p.t)
}

func (p gcePools) ownerOf(providerID string) string {
	p.t.Helper()
	reply, err := p.server.NodeGroupForNode(p.t.Context(), &externalgrpc.NodeGroupForNodeRequest{Node: &externalgrpc.ExternalGrpcNode{ProviderID: providerID}})
	require.NoError(p.t, err)
	return reply.GetNodeGroup().GetId()
}

// outOfCapacity returns the instances that the autoscaler sees as out of capacity.
func (p gcePools) outOfCapacity(id string) []string {
	p.t.Helper()
	reply, err := p.server.NodeGroupNodes(p.t.Context(), &externalgrpc.NodeGroupNodesRequest{Id: id})
	require.NoError(p.t, err)
	var ids []string
	for _, instance := range reply.GetInstances() {
		if info := instance.GetStatus().GetErrorInfo(); info.GetErrorCode() == "RESOURCE_POOL_EXHAUSTED" && info.GetInstanceErrorClass() == 1 {
			ids = append(ids, instance.GetId())
		}
	}
	return ids
}

func wantRunning(t *testing.T, account sim.Cloud, name string, want int) {
	t.Helper()
	if g := account.Fleet().Group(name); g.Count(sim.Running) != want || g.Target() != want || len(g.TerminatedByCloud) > 0 {
		t.Fatalf("%s runs %d of %d with %v terminated by the cloud, want %d", name, g.Count(sim.Running), g.Target(), g.TerminatedByCloud, want)
	}
}

// kubernetes/autoscaler#1003
func TestGCERegionalGroupIsManagedUnlessItRedistributes(t *testing.T) {
	s := startGCE(t)
	id := s.addGroup(sim.Spec{Name: "regional", Zones: twoZones})
	byDefault := s.with(managed(func(m *compute.InstanceGroupManager) { m.UpdatePolicy = nil })).addGroup(sim.Spec{Name: "by-default", Zones: twoZones})
	p := s.pools(t)

	require.NoError(t, p.Increase(t.Context(), id, 2, nil))
	inB := s.sim.Node(s.sim.Fleet().Group("regional").Instances[1]).Spec.ProviderID
	if p.relist(); p.ownerOf(inB) != id || !strings.Contains(inB, "us-central1-b") {
		t.Fatalf("%s is in pool %q", inB, p.ownerOf(inB))
	}
	require.NoError(t, p.Delete(t.Context(), id, []string{inB}))
	wantRunning(t, s.sim, "regional", 1)

	if err := p.Increase(t.Context(), byDefault, 1, nil); err == nil || !strings.Contains(err.Error(), "proactive redistribution") {
		t.Errorf("got %v, want a refusal with the reason", err)
	}
}

func TestGCEBalancesZonesByItsShape(t *testing.T) {
	for shape, unbalanced := range map[string]bool{"EVEN": false, "BALANCED": false, "ANY": true, "ANY_SINGLE_ZONE": true} {
		s := startGCE(t).with(managed(func(m *compute.InstanceGroupManager) { m.DistributionPolicy.TargetShape = shape }))
		if g := s.add(t, sim.Spec{Zones: twoZones}); g.Unbalanced != unbalanced || len(g.DirectLaunchZones) > 0 {
			t.Errorf("%s: unbalanced = %v, and it can launch in %v", shape, g.Unbalanced, g.DirectLaunchZones)
		}
	}
}

// kubernetes/autoscaler#7396
func TestGCETemplateNodeFollowsAMoveToARegionalTemplate(t *testing.T) {
	s := startGCE(t)
	id := s.addGroup(sim.Spec{Name: "workers", Size: 1})
	p := s.pools(t)

	// It has the name of the global one that it replaces.
	moved := s.project.AddTemplate("regions/"+gcesim.Region, "workers-v1", bare("e2-standard-8"))
	s.project.Customize("workers", managed(func(m *compute.InstanceGroupManager) { m.Versions[0].InstanceTemplate = moved }))
	p.relist()
	node, err := template.New(template.Config{}).Template(p.pool(id))
	if require.NoError(t, err); node.Status.Capacity.Cpu().Value() != 8 || node.Labels[corev1.LabelInstanceTypeStable] != "e2-standard-8" {
		t.Errorf("got capacity %v and labels %v", node.Status.Capacity, node.Labels)
	}
}

// kubernetes/autoscaler#2281
func TestGCEAbandonedVMIsInNoPool(t *testing.T) {
	s := startGCE(t)
	id := s.addGroup(sim.Spec{Name: "workers", Size: 2})
	p := s.pools(t)
	abandoned := p.pool(id).Instances[0].ID

	s.sim.Fleet().Update("workers", func(g *sim.Group) { g.Abandon(path.Base(abandoned)) })
	if p.relist(); p.ownerOf(abandoned) != "" {
		t.Errorf("the VM is still in pool %s", p.ownerOf(abandoned))
	}
	require.NoError(t, p.Increase(t.Context(), id, 2, nil))
	wantRunning(t, s.sim, "workers", 3)
}

// kubernetes/autoscaler#5853
func TestGCEOneFailingZoneStopsNoOther(t *testing.T) {
	s := startGCE(t)
	ids := map[string]string{}
	for _, zone := range []string{"a", "b", "c"} {
		ids[zone] = s.addGroup(sim.Spec{Name: "in-" + zone, Zones: []string{zone}, Size: 2})
	}
	p := s.pools(t)

	s.project.Behave(gcesim.Behaviour{Unreachable: []string{"us-central1-b"}})
	for _, zone := range []string{"a", "c"} {
		p.relist()
		require.NoError(t, p.Increase(t.Context(), ids[zone], 1, nil))
		wantRunning(t, s.sim, "in-"+zone, 3)
		if b := p.pool(ids["b"]); b.Target != 2 || len(b.Instances) != 2 || len(b.Faults) == 0 {
			t.Fatalf("the failing zone's pool is %+v", b)
		}
	}

	s.project.Behave(gcesim.Behaviour{})
	if p.relist(); len(p.pool(ids["b"]).Faults) > 0 {
		t.Errorf("the faults %v outlived the outage", p.pool(ids["b"]).Faults)
	}
}

// kubernetes/autoscaler#4225
func TestGCEInstancesResolveWhateverTheirBaseName(t *testing.T) {
	s := startGCE(t)
	ids := map[string]string{}
	for name, base := range map[string]string{"general": "pool", "pool": "pool-gpu", "twin": "pool-gpu-x"} {
		ids[name] = s.with(managed(func(m *compute.InstanceGroupManager) { m.BaseInstanceName = base })).addGroup(sim.Spec{Name: name})
	}
	p := s.pools(t)
	for _, id := range ids {
		require.NoError(t, p.Increase(t.Context(), id, 2, nil))
	}
	p.relist()
	for name, id := range ids {
		wantRunning(t, s.sim, name, 2)
		for _, instance := range s.sim.Fleet().Group(name).Instances {
			if owner := p.ownerOf(s.sim.Node(instance).Spec.ProviderID); owner != id || !strings.HasPrefix(instance.Name, "pool-") {
				t.Errorf("%s of %s is in pool %q", instance.Name, name, owner)
			}
		}
	}
}

// kubernetes/autoscaler#2557
func TestGCESpotVMThatCannotBeRecreated(t *testing.T) {
	s := startGCE(t)
	s.addGroup(sim.Spec{Name: "on-demand"})
	id := s.addGroup(sim.Spec{Name: "spot", Spot: true, Size: 2})
	p := s.pools(t)
	lost := p.pool(id).Instances[0].ID

	s.project.Customize("spot", gcesim.Group{Member: func(member *compute.ManagedInstance) {
		if member.LastAttempt != nil {
			member.CurrentAction, member.InstanceStatus = "RECREATING", "TERMINATED"
		}
	}})
	s.sim.Fleet().Update("spot", func(g *sim.Group) { g.Failure, g.Find(path.Base(lost)).Phase = &sim.Failure{}, sim.Ordered })
	p.relist()
	if failed := p.outOfCapacity(id); len(failed) != 1 || failed[0] != lost {
		t.Fatalf("%v are reported as failed, want %s", failed, lost)
	}
	require.NoError(t, p.Delete(t.Context(), id, []string{lost}))
	wantRunning(t, s.sim, "spot", 1)

	s.sim.Fleet().Update("spot", func(g *sim.Group) { g.Failure = nil })
	require.NoError(t, p.Increase(t.Context(), id, 2, nil))
	wantRunning(t, s.sim, "spot", 3)
}

func TestGCEZoneOutOfCapacityIsReportedAtTheFirstRead(t *testing.T) {
	s := startGCE(t)
	outOfCapacity, spare := s.addGroup(sim.Spec{Name: "in-a"}), s.addGroup(sim.Spec{Name: "in-b", Zones: []string{"b"}})
	s.sim.Fleet().Update("in-a", func(g *sim.Group) { g.Failure = &sim.Failure{} })
	p := s.pools(t)

	require.NoError(t, p.Increase(t.Context(), outOfCapacity, 3, nil))
	p.relist()
	require.NoError(t, p.Delete(t.Context(), outOfCapacity, p.outOfCapacity(outOfCapacity)))
	wantRunning(t, s.sim, "in-a", 0)
	require.NoError(t, p.Increase(t.Context(), spare, 3, nil))
	wantRunning(t, s.sim, "in-b", 3)
}

func TestGCEOperationOutlivesTheCaller(t *testing.T) {
	s := startGCE(t)
	id := s.addGroup(sim.Spec{Name: "workers"})
	p := s.pools(t)

	s.project.Behave(gcesim.Behaviour{OperationDelay: 300 * time.Millisecond})
	caller, leave := context.WithCancel(t.Context())
	defer leave()
	s.sim.Faults().Inject(sim.Fault{Match: sim.Operation("zoneOperations.wait"), Before: leave})
	require.NoError(t, p.Increase(caller, id, 2, nil))

	// A pool's writes run one at a time, so this one waits for the first.
	require.NoError(t, p.Increase(t.Context(), id, 1, nil))
	wantRunning(t, s.sim, "workers", 3)
	s.wantWrites(t, "createInstances", "createInstances")
}

func TestGCEQuietGroupsCostOneListing(t *testing.T) {
	s := startGCE(t)
	for i := range 50 {
		s.addGroup(sim.Spec{Name: fmt.Sprintf("group-%d", i), Size: i % 3})
	}
	p := s.pools(t)
	cost := func() int {
		before := s.sim.Faults().Calls(nil)
		p.relist()
		return s.sim.Faults().Calls(nil) - before
	}

	for range 3 {
		if calls := cost(); calls != 1 {
			t.Fatalf("a quiet listing took %d calls", calls)
		}
	}
	s.sim.Fleet().Update("group-1", func(g *sim.Group) { g.Resize(4) })
	if calls := cost(); calls != 3 {
		t.Errorf("a change to one group took %d calls, want the listing, the group and its instances", calls)
	}
}

// BenchmarkGCELoad500Groups is the time to be ready to serve, when each group
// has its own template and each call takes 100 ms.
func BenchmarkGCELoad500Groups(b *testing.B) {
	const groups = 500
	s := startGCE(b)
	for i := range groups {
		s.addGroup(sim.Spec{Name: fmt.Sprintf("group-%d", i), Size: 10, Zones: []string{string(rune('a' + i%3))}})
	}
	s.sim.Faults().Inject(sim.Fault{Delay: 100 * time.Millisecond})

	for b.Loop() {
		store := pool.New(pool.Config{Clouds: []cloud.Cloud{s.selecting(b, s.project.Selection()).Cloud}})
		err := store.Load(b.Context())
		ready := 0
		for _, p := range store.Snapshot().Pools() {
			if p.MachineSpec != nil && len(p.Instances) == 10 {
				ready++
			}
		}
		if err != nil || ready != groups {
			b.Fatalf("%d pools are ready: %v", ready, err)
		}
	}
	b.ReportMetric(float64(s.sim.Faults().Calls(nil))/float64(b.N), "calls/op")
}
