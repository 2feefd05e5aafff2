package gcesim

import (
	"cmp"
	"encoding/json"
	"fmt"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

func (c *Cloud) listMembers(r request) (json.Marshaler, *apiError) {
	m, err := c.find(r)
	if err != nil {
		return nil, err
	}
	c.fleet.RecordRead(m.Group)
	instances, next := m.Instances, ""
	if m.manager().ListManagedInstancesResults == "PAGINATED" {
		if instances, next, err = page(r, c.behaving().PageSize, instances); err != nil {
			return nil, err
		}
	}
	var members []*compute.ManagedInstance
	for _, instance := range instances {
		members = append(members, m.member(instance))
	}
	return &compute.InstanceGroupManagersListManagedInstancesResponse{ManagedInstances: members, NextPageToken: next}, nil
}

func (m mig) member(instance sim.Instance) *compute.ManagedInstance {
	member := &compute.ManagedInstance{
		Name:           instance.Name,
		Instance:       m.link("zones/" + zoneName(instance.Zone) + "/instances/" + instance.Name),
		Id:             number(instance.Name),
		CurrentAction:  "NONE",
		InstanceStatus: "RUNNING",
		TargetStatus:   "RUNNING",
		Version:        &compute.ManagedInstanceVersion{InstanceTemplate: m.templateURL(cmp.Or(instance.Version, m.Version))},
	}
	switch instance.Phase {
	case sim.Running:
	case sim.Ordered:
		member.Id, member.CurrentAction, member.InstanceStatus = 0, "CREATING", ""
	case sim.Standby:
		member.InstanceStatus, member.TargetStatus = "SUSPENDED", "SUSPENDED"
	case sim.Deleting:
		member.CurrentAction, member.InstanceStatus, member.TargetStatus, member.Version = "DELETING", "STOPPING", "DELETED", nil
	}
	if failure := instance.Failure; failure != nil {
		soldOut := fmt.Sprintf("Instance '%s' creation failed: The zone '%s' does not have enough resources available to fulfill the request.", instance.Name, zoneName(instance.Zone))
		member.LastAttempt = &compute.ManagedInstanceLastAttempt{Errors: &compute.ManagedInstanceLastAttemptErrors{
			Errors: []*compute.ManagedInstanceLastAttemptErrorsErrors{{Code: cmp.Or(failure.Code, "ZONE_RESOURCE_POOL_EXHAUSTED"), Message: cmp.Or(failure.Message, soldOut)}},
		}}
	}
	if m.traits.Member != nil {
		m.traits.Member(member)
	}
	return member
}
