package contract

import (
	"cmp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// runContract tests a cloud against the contract, with a new subject for each clause.
func runContract(t *testing.T, start func(*testing.T) subject) {
	t.Helper()
	for _, clause := range clauses {
		t.Run(clause.name, func(t *testing.T) {
			s := start(t)
			if clause.needsSimulator && s.sim == nil {
				t.Skip("needs delays or faults that this account cannot produce")
			}
			clause.check(t, s)
		})
	}
}

var clauses = []struct {
	name           string
	needsSimulator bool
	check          func(*testing.T, subject)
}{
	{"lists and reads", false, listsAndReads},
	{"grows from zero", false, growsFromZero},
	{"deletes only the named", false, deletesOnlyTheNamed},
	{"leaves another group's instance alone", false, leavesOtherGroupsAlone},
	{"cancels nothing that runs", false, cancelsNothingThatRuns},
	{"describes an empty group's machine", false, describesMachine},
	{"template covers the real node", true, templateCoversNode},
	{"follows a new launch config", true, followsLaunchConfig},
	{"takes no machine from an older listing", true, ignoresOlderListing},
	{"cancels orders", true, cancelsOrders},
	{"reports a stock-out until it ends", true, reportsStockOut},
	{"deletes once", true, deletesOnce},
	{"keeps standby machines out of the target", true, keepsStandbyOutsideTarget},
	{"a lost reply is never applied twice", true, survivesLostReply},
	{"an unconfirmed increase and its repeat never add up", true, replacesUnconfirmedGrowth},
	{"a forbidden write says so", true, reportsForbidden},
	{"a removed group is not found", true, reportsRemoved},
	{"a failed listing is not an empty one", true, reportsFailedListing},
}

func listsAndReads(t *testing.T, s subject) {
	sizes := map[string]int{
		s.add(t, sim.Spec{Name: "empty"}).ID:         0,
		s.add(t, sim.Spec{Name: "pair", Size: 2}).ID: 2,
	}
	groups := s.list(t)
	if len(groups) != len(sizes) {
		t.Fatalf("listed %d groups, want %d", len(groups), len(sizes))
	}
	for _, listed := range groups {
		size, known := sizes[listed.ID]
		if !known || listed.Target != size || !listed.Refusal.IsZero() || listed.Scope == "" || listed.InstancesChanging {
			t.Errorf("listed %+v, want a quiet group of %d with a scope", listed, size)
		}
		read := s.wantSize(t, listed, size, size)
		if !read.InstancesListed || read.MachineRevision != listed.MachineRevision || read.Scope != listed.Scope {
			t.Errorf("read %+v, which disagrees with the listing's %+v", read, listed)
		}
	}
}

func growsFromZero(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{})
	require.NoError(t, s.Increase(t.Context(), g, 2))
	require.NoError(t, s.Increase(t.Context(), s.wantSize(t, g, 2, 2), 1))
	s.wantSize(t, g, 3, 3)
}

func deletesOnlyTheNamed(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{Size: 4})
	ids := idsIn(g, cloud.Running)
	require.NoError(t, s.Delete(t.Context(), g, []string{ids[1], ids[3]}, nil))
	if left, want := idsIn(s.wantSize(t, g, 2, 2), cloud.Running), []string{ids[0], ids[2]}; !slices.Equal(left, want) {
		t.Errorf("left %v, want %v", left, want)
	}
}

func leavesOtherGroupsAlone(t *testing.T, s subject) {
	g, other := s.add(t, sim.Spec{Size: 1}), s.add(t, sim.Spec{Name: "other", Size: 1})
	if err := s.Delete(t.Context(), g, idsIn(other, cloud.Running), nil); err == nil {
		t.Error("Delete took another group's instance")
	}
	s.wantSize(t, g, 1, 1)
	s.wantSize(t, other, 1, 1)
}

func cancelsNothingThatRuns(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{Size: 2})
	wantError(t, s.Cancel(t.Context(), g, 1, nil), cloud.ErrRejected)
	s.wantSize(t, g, 2, 2)
}

var (
	batchTaint = corev1.Taint{Key: "dedicated", Value: "batch", Effect: corev1.TaintEffectNoSchedule}
	fpga       = corev1.ResourceName("example.com/fpga")
)

func describesMachine(t *testing.T, s subject) {
	m := s.machine(t, s.add(t, sim.Spec{
		CPUs:      4,
		Spot:      true,
		Labels:    map[string]string{"tier": "batch"},
		Taints:    []corev1.Taint{batchTaint},
		Resources: corev1.ResourceList{fpga: resource.MustParse("1")},
	}))
	if m.Capacity.Cpu().Value() != 4 || m.Arch != "amd64" || m.OS != "linux" || !m.Spot || m.Type == "" || m.LaunchConfig == "" || m.Region == "" || len(m.Zones) != 1 {
		t.Errorf("got %+v, want a 4-CPU Linux spot machine in one zone", m)
	}
	if devices := m.Allocatable[fpga]; m.Labels["tier"] != "batch" || !slices.Contains(m.Taints, batchTaint) || devices.Value() != 1 {
		t.Errorf("got labels %v, taints %v and allocatable %v, which lack what was declared", m.Labels, m.Taints, m.Allocatable)
	}
}

func templateCoversNode(t *testing.T, s subject) {
	for _, spec := range []sim.Spec{
		{Name: "plain-2"}, {Name: "plain-4", CPUs: 4}, {Name: "plain-8", CPUs: 8},
		{Name: "managed-2", Managed: true}, {Name: "managed-4", Managed: true, CPUs: 4}, {Name: "managed-8", Managed: true, CPUs: 8},
	} {
		spec.Size = 1
		g := s.add(t, spec)
		m, node := s.machine(t, g), s.sim.Node(s.sim.Fleet().Group(spec.Name).Instances[0])
		if instance := g.Instances[0]; instance.ID != node.Spec.ProviderID || instance.Zone != node.Labels[corev1.LabelTopologyZone] {
			t.Errorf("%s: instance %+v is not node %s with labels %v", spec.Name, instance, node.Spec.ProviderID, node.Labels)
		}
		for name, actual := range node.Status.Allocatable {
			most := m.Allocatable[name]
			least, estimated := m.MinAllocatable[name]
			if !estimated {
				least = most
			}
			if actual.Cmp(least) < 0 || actual.Cmp(most) > 0 {
				t.Errorf("%s: the node has %s of %s, outside the template's %s to %s", spec.Name, &actual, name, &least, &most)
			}
		}
	}
}

func followsLaunchConfig(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{Size: 1})
	before := s.machine(t, g)
	s.update(g, func(group *sim.Group) { group.Version++ })
	require.NoError(t, s.Increase(t.Context(), s.read(t, g.ID), 1))

	changed := s.wantSize(t, g, 2, 2)
	after := s.machine(t, changed)
	if changed.MachineRevision == g.MachineRevision || after.LaunchConfig == before.LaunchConfig {
		t.Fatalf("a new template left revision %q and launch config %q as they were", g.MachineRevision, before.LaunchConfig)
	}
	for _, instance := range changed.Instances {
		want := after.LaunchConfig
		if instance.ID == g.Instances[0].ID {
			want = before.LaunchConfig
		}
		if instance.LaunchConfig != want {
			t.Errorf("%s is from %q, want %q", instance.ID, instance.LaunchConfig, want)
		}
	}
}

func ignoresOlderListing(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{})
	s.update(g, func(group *sim.Group) { group.Version = 2 })
	g = s.read(t, g.ID)
	want := s.machine(t, g).LaunchConfig

	s.update(g, func(group *sim.Group) { group.Version = 1 })
	s.list(t)
	s.update(g, func(group *sim.Group) { group.Version = 2 })
	if m := s.machine(t, g); m.LaunchConfig != want {
		t.Errorf("described %s for a group of %s", m.LaunchConfig, want)
	}
}

func cancelsOrders(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{Size: 2})
	s.update(g, func(group *sim.Group) { group.LaunchDelay = time.Hour })
	require.NoError(t, s.Increase(t.Context(), g, 3))
	if g = s.wantSize(t, g, 5, 2); !g.InstancesChanging || g.LaunchError != nil {
		t.Errorf("with launches outstanding, InstancesChanging is %t and LaunchError %v", g.InstancesChanging, g.LaunchError)
	}
	require.NoError(t, s.Cancel(t.Context(), g, 2, nil))
	s.wantSize(t, g, 3, 2)
}

// launchErrorOf finds the failure wherever the cloud puts it.
func launchErrorOf(g cloud.Group) *cloud.LaunchError {
	found := g.LaunchError
	for _, instance := range g.Instances {
		found = cmp.Or(found, instance.LaunchError)
	}
	return found
}

func reportsStockOut(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{})
	s.update(g, func(group *sim.Group) { group.Failure = &sim.Failure{} })
	require.NoError(t, s.Increase(t.Context(), g, 1))
	if failure := launchErrorOf(s.wantSize(t, g, 1, 0)); failure == nil || !failure.OutOfResources || failure.Code == "" || failure.Message == "" {
		t.Errorf("got launch error %+v, want a shortage with a code and a message", failure)
	}

	s.update(g, func(group *sim.Group) { group.Failure = nil })
	if failure := launchErrorOf(s.wantSize(t, g, 1, 1)); failure != nil {
		t.Errorf("launch error %+v outlived the stock-out", failure)
	}
}

func deletesOnce(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{Size: 3})
	s.update(g, func(group *sim.Group) { group.DeleteDelay = time.Hour })
	toDelete := idsIn(g, cloud.Running)[:1]
	for range 3 {
		require.NoError(t, s.Delete(t.Context(), g, toDelete, nil))
		g = s.wantSize(t, g, 2, 2)
	}
	if deleting := idsIn(g, cloud.Deleting); !slices.Equal(deleting, toDelete) {
		t.Errorf("deleting %v, want %v", deleting, toDelete)
	}
}

func keepsStandbyOutsideTarget(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{Size: 3})
	s.update(g, func(group *sim.Group) { group.Instances[0].Phase = sim.Standby })
	g = s.wantSize(t, g, 2, 2)
	standby := idsIn(g, cloud.Standby)
	if len(standby) != 1 {
		t.Fatalf("standby %v, want one", standby)
	}
	require.NoError(t, s.Delete(t.Context(), g, standby, nil))
	if left := s.wantSize(t, g, 2, 2); len(left.Instances) != 2 {
		t.Errorf("left %+v, want the two running instances", left.Instances)
	}
}

// survivesLostReply lets a cloud either find out the write's outcome itself or say that it cannot.
func survivesLostReply(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{Size: 3})
	s.update(g, func(group *sim.Group) { group.DeleteDelay = time.Hour })
	unanswered := func(write func() error) {
		t.Helper()
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: sim.LoseReply})
		if err := write(); err != nil {
			wantError(t, err, cloud.ErrOutcomeUnknown)
		}
	}

	unanswered(func() error { return s.Increase(t.Context(), g, 2) })
	g = s.wantSize(t, g, 5, 5)
	unanswered(func() error { return s.Delete(t.Context(), g, idsIn(g, cloud.Running)[:1], nil) })
	s.wantSize(t, g, 4, 4)
}

func replacesUnconfirmedGrowth(t *testing.T, s subject) {
	for name, effect := range map[string]sim.Effect{"applied": sim.LoseReply, "dropped": sim.Fail} {
		g := s.add(t, sim.Spec{Name: name, Size: 2})
		unfreeze := s.sim.Fleet().Freeze()
		removeFault := s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: effect})
		wantError(t, s.Increase(t.Context(), g, 3), cloud.ErrOutcomeUnknown)
		removeFault()

		// A cloud may reject the repeat of one that was applied.
		if err := s.Increase(t.Context(), s.wantSize(t, g, 2, 2), 3); effect == sim.Fail {
			require.NoError(t, err)
		}
		unfreeze()
		require.NoError(t, s.Increase(t.Context(), s.wantSize(t, g, 5, 5), 1))
		s.wantSize(t, g, 6, 6)
	}
}

func reportsForbidden(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{Size: 1})
	s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Forbid})
	wantError(t, s.Increase(t.Context(), g, 1), cloud.ErrForbidden)
	wantError(t, s.Delete(t.Context(), g, idsIn(g, cloud.Running), nil), cloud.ErrForbidden)
	s.wantSize(t, g, 1, 1)
}

func reportsRemoved(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{})
	s.sim.Fleet().Remove(g.Name)
	_, err := s.Read(t.Context(), g.ID)
	wantError(t, err, cloud.ErrNotFound)
	wantError(t, s.Increase(t.Context(), g, 1), cloud.ErrNotFound)
	if groups := s.list(t); len(groups) != 0 {
		t.Errorf("still listed: %+v", groups)
	}
}

func reportsFailedListing(t *testing.T, s subject) {
	g := s.add(t, sim.Spec{})
	s.sim.Faults().Inject(sim.Fault{Effect: sim.Forbid})
	listing, err := s.List(t.Context())
	wantError(t, cmp.Or(err, listing.Failed[g.Scope]), cloud.ErrForbidden)
}
