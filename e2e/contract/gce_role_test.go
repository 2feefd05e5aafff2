package contract

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// gcePermission turns the name of a method into that of the permission it needs.
var gcePermission = strings.NewReplacer(
	"regionInstance", "instance", "regionAutoscalers", "autoscalers",
	"aggregatedList", "list", "listManagedInstances", "get", "wait", "get",
	"createInstances", "update", "deleteInstances", "update", "resize", "update",
)

func (s gceSubject) wantExactlyTheRole(t *testing.T, file string) {
	t.Helper()
	data, err := os.ReadFile("../../deploy/iam/" + file)
	require.NoError(t, err)
	var role struct{ IncludedPermissions []string }
	require.NoError(t, yaml.Unmarshal(data, &role))

	needed := map[string]bool{}
	s.sim.Faults().Calls(func(call sim.Call) bool {
		needed["compute."+gcePermission.Replace(call.Operation)] = true
		return true
	})
	if want := slices.Sorted(maps.Keys(needed)); !slices.Equal(role.IncludedPermissions, want) {
		t.Errorf("%s grants %v, and the calls need %v", file, role.IncludedPermissions, want)
	}
}

func TestGCERolesGrantWhatIsUsedAndNoMore(t *testing.T) {
	s := startGCE(t)
	template := s.project.AddTemplate("regions/"+gcesim.Region, "nearby", bare("e2-standard-2"))
	unusual := s.with(gcesim.Group{AutoscalerMode: "OFF", Manager: func(m *compute.InstanceGroupManager) { m.Versions[0].InstanceTemplate = template }})
	groups := []cloud.Group{
		s.add(t, sim.Spec{Name: "zonal", Size: 1}),
		s.add(t, sim.Spec{Name: "regional", Size: 1, Zones: twoZones}),
		unusual.add(t, sim.Spec{Name: "unusual-zonal", Size: 1}),
		unusual.add(t, sim.Spec{Name: "unusual-regional", Size: 1, Zones: twoZones}),
	}
	for _, g := range groups {
		s.machine(t, g)
	}
	s.wantExactlyTheRole(t, "gce-role-read-only.yaml")

	for _, g := range groups {
		require.NoError(t, s.Increase(t.Context(), g, 1))
		require.NoError(t, s.Delete(t.Context(), g, idsIn(g, cloud.Running), nil))
	}
	s.wantExactlyTheRole(t, "gce-role.yaml")
}
