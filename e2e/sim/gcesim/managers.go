package gcesim

import (
	"cmp"
	"encoding/json"
	"hash/fnv"
	"net/http"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// mig is a group of the fleet as Compute Engine sees it.
type mig struct {
	sim.Group
	traits Group
}

func (c *Cloud) mig(group sim.Group) mig {
	c.mu.Lock()
	defer c.mu.Unlock()
	traits := c.groups[group.Spec.Name]
	traits.Project = cmp.Or(traits.Project, Project)
	return mig{group, traits}
}

// find returns the group that a request names, as reads report it.
func (c *Cloud) find(r request) (mig, *apiError) {
	group, exists := c.fleet.VisibleGroup(r.PathValue("name"))
	if !exists {
		return mig{}, r.notFound()
	}
	m := c.mig(group)
	if m.traits.Project != r.PathValue("project") || path.Base(m.scope()) != r.location() || m.regional() != (r.PathValue("region") != "") {
		return mig{}, r.notFound()
	}
	return m, nil
}

func (m mig) regional() bool { return len(m.Spec.Zones) > 1 }

func (m mig) scope() string {
	if m.regional() {
		return "regions/" + Region
	}
	return "zones/" + zoneName(m.Spec.Zones[0])
}

func zoneName(suffix string) string { return Region + "-" + suffix }

func (m mig) link(rest string) string { return apiURL + "projects/" + m.traits.Project + "/" + rest }

func (m mig) url(collection string) string {
	return m.link(m.scope() + "/" + collection + "/" + m.Spec.Name)
}

func (m mig) manager() *compute.InstanceGroupManager {
	template := m.templateURL(m.Version)
	manager := &compute.InstanceGroupManager{
		Kind:                        "compute#instanceGroupManager",
		Id:                          number(m.Spec.Name),
		Name:                        m.Spec.Name,
		SelfLink:                    m.url("instanceGroupManagers"),
		InstanceGroup:               m.url("instanceGroups"),
		BaseInstanceName:            m.Spec.Name,
		InstanceTemplate:            template,
		Versions:                    []*compute.InstanceGroupManagerVersion{{InstanceTemplate: template, TargetSize: &compute.FixedOrPercent{Calculated: int64(m.Target())}}},
		TargetSize:                  int64(m.Target()),
		TargetSuspendedSize:         int64(m.Count(sim.Standby)),
		ListManagedInstancesResults: "PAGINATED",
		StandbyPolicy:               &compute.InstanceGroupManagerStandbyPolicy{Mode: "MANUAL"},
		UpdatePolicy:                &compute.InstanceGroupManagerUpdatePolicy{Type: "OPPORTUNISTIC"},
		CurrentActions: &compute.InstanceGroupManagerActionsSummary{
			None:     int64(m.Count(sim.Running) + m.Count(sim.Standby)),
			Creating: int64(m.Count(sim.Ordered)),
			Deleting: int64(m.Count(sim.Deleting)),
		},
		Status: &compute.InstanceGroupManagerStatus{
			IsStable:           m.Count(sim.Ordered)+m.Count(sim.Deleting) == 0,
			AllInstancesConfig: &compute.InstanceGroupManagerStatusAllInstancesConfig{Effective: true},
		},
		ForceSendFields: []string{"TargetSize"},
	}
	if m.regional() {
		manager.Region = m.link(m.scope())
		manager.UpdatePolicy.InstanceRedistributionType = "NONE"
		manager.DistributionPolicy = &compute.DistributionPolicy{TargetShape: "EVEN"}
		for _, zone := range m.Spec.Zones {
			manager.DistributionPolicy.Zones = append(manager.DistributionPolicy.Zones, &compute.DistributionPolicyZoneConfiguration{Zone: m.link("zones/" + zoneName(zone))})
		}
	} else {
		manager.Zone = m.link(m.scope())
	}
	if m.traits.AutoscalerMode != "" {
		manager.Status.Autoscaler = m.url("autoscalers")
	}
	if m.traits.Manager != nil {
		m.traits.Manager(manager)
	}
	return manager
}

// number stands in for the ID that the API would assign.
func number(name string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	return hash.Sum64()
}

func (c *Cloud) getManager(r request) (json.Marshaler, *apiError) {
	m, err := c.find(r)
	if err != nil {
		return nil, err
	}
	return m.manager(), nil
}

func (c *Cloud) getAutoscaler(r request) (json.Marshaler, *apiError) {
	m, err := c.find(r)
	if err != nil || m.traits.AutoscalerMode == "" {
		return nil, r.notFound()
	}
	return &compute.Autoscaler{
		Kind: "compute#autoscaler", Name: m.Spec.Name, SelfLink: r.link(), Target: m.url("instanceGroupManagers"),
		AutoscalingPolicy: &compute.AutoscalingPolicy{Mode: m.traits.AutoscalerMode},
	}, nil
}

// listManagers reports a partial result on its last page only, as a client
// must look at every page.
func (c *Cloud) listManagers(r request) (json.Marshaler, *apiError) {
	behaviour := c.behaving()
	var all []mig
	for _, group := range c.fleet.Visible() {
		if m := c.mig(group); m.traits.Project == r.PathValue("project") && !slices.Contains(behaviour.Unreachable, path.Base(m.scope())) {
			all = append(all, m)
		}
	}
	migs, next, err := page(r, behaviour.PageSize, all)
	if err != nil {
		return nil, err
	}

	list := &compute.InstanceGroupManagerAggregatedList{
		Kind: "compute#instanceGroupManagerAggregatedList", SelfLink: r.link(), NextPageToken: next,
		Items: map[string]compute.InstanceGroupManagersScopedList{},
	}
	for _, scope := range []string{"regions/" + Region, "zones/" + Zone} {
		list.Items[scope] = scopeWarning("NO_RESULTS_ON_PAGE", scope)
	}
	for _, m := range migs {
		list.Items[m.scope()] = compute.InstanceGroupManagersScopedList{InstanceGroupManagers: append(list.Items[m.scope()].InstanceGroupManagers, m.manager())}
	}
	if next == "" && len(behaviour.Unreachable) > 0 {
		markPartial(list, behaviour)
	}
	return list, nil
}

func markPartial(list *compute.InstanceGroupManagerAggregatedList, behaviour Behaviour) {
	list.Warning = &compute.InstanceGroupManagerAggregatedListWarning{Code: "PARTIAL_SUCCESS", Message: "Some scopes could not be reached."}
	if behaviour.Silent {
		return
	}
	for _, location := range behaviour.Unreachable {
		scope := "zones/" + location
		if location == Region {
			scope = "regions/" + location
		}
		list.Unreachables = append(list.Unreachables, scope)
		list.Items[scope] = scopeWarning("UNREACHABLE", scope)
	}
}

func scopeWarning(code, scope string) compute.InstanceGroupManagersScopedList {
	return compute.InstanceGroupManagersScopedList{Warning: &compute.InstanceGroupManagersScopedListWarning{
		Code: code, Message: "No results for the scope '" + scope + "'.",
		Data: []*compute.InstanceGroupManagersScopedListWarningData{{Key: "scope", Value: scope}},
	}}
}

// limit is the most instances that the group may have.
func (m mig) limit() int {
	limit := 1000
	if m.regional() {
		limit = 2000
	}
	if m.manager().ListManagedInstancesResults == "PAGINATED" {
		return 2 * limit
	}
	return limit
}

// autoscaled is the error for a group whose size is an autoscaler's to set.
func (m mig) autoscaled() *apiError {
	if mode := m.traits.AutoscalerMode; mode == "" || mode == "OFF" {
		return nil
	}
	return &apiError{http.StatusPreconditionFailed, "conditionNotMet", "Resizing of autoscaled managed instance groups is not allowed."}
}
