package gcesim

import (
	"encoding/json"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

const maxInstancesPerRequest = 1000

var (
	instanceName = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)
	instanceURL  = regexp.MustCompile(`(?:^|/)zones/` + Region + `-([a-z]+)/instances/[-a-z0-9]+$`)
)

func (c *Cloud) resize(r request) (json.Marshaler, *apiError) {
	return c.write(r, func(m mig) (change, *apiError) {
		size, err := strconv.Atoi(r.FormValue("size"))
		if err != nil || size < 0 || size > m.limit() {
			return change{}, invalid("Invalid value for field 'size': '%s'", r.FormValue("size"))
		}
		return change{sim.Write{Absolute: true}, func(group *sim.Group, _ *compute.Operation) { group.Resize(size) }}, m.autoscaled()
	})
}

func (c *Cloud) createInstances(r request) (json.Marshaler, *apiError) {
	return c.write(r, func(m mig) (change, *apiError) {
		var body compute.InstanceGroupManagersCreateInstancesRequest
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			return change{}, invalid("Invalid JSON payload: %v", err)
		}
		if n := len(body.Instances); n == 0 || n > maxInstancesPerRequest || m.Target()+n > m.limit() {
			return change{}, invalid("Invalid value for field 'instances': %d instances", n)
		}
		if policy := m.manager().UpdatePolicy; policy.Type == "PROACTIVE" || policy.InstanceRedistributionType == "PROACTIVE" {
			return change{}, invalid("Instances cannot be created by name in a group with proactive updates or redistribution.")
		}
		taken := c.instanceNames()
		for _, config := range body.Instances {
			if !instanceName.MatchString(config.Name) || taken[config.Name] {
				return change{}, invalid("Invalid value for field 'instances.name': '%s'", config.Name)
			}
			taken[config.Name] = true
		}
		return change{apply: func(group *sim.Group, _ *compute.Operation) {
			for _, config := range body.Instances {
				group.Order(config.Name)
			}
		}}, m.autoscaled()
	})
}

func (c *Cloud) instanceNames() map[string]bool {
	names := map[string]bool{}
	for _, group := range c.fleet.Groups() {
		for _, instance := range group.Instances {
			names[instance.Name] = true
		}
	}
	return names
}

func (c *Cloud) deleteInstances(r request) (json.Marshaler, *apiError) {
	return c.write(r, func(m mig) (change, *apiError) {
		var body compute.InstanceGroupManagersDeleteInstancesRequest
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			return change{}, invalid("Invalid JSON payload: %v", err)
		}
		var names []string
		for _, member := range body.Instances {
			names = append(names, path.Base(member))
		}
		return change{sim.Write{Named: names}, func(group *sim.Group, operation *compute.Operation) {
			deleteMembers(group, operation, body)
		}}, m.checkNaming(body.Instances)
	})
}

// checkNaming accepts URLs in the group's zones, or in a zonal group bare names,
// which alone reach a queued instance.
func (m mig) checkNaming(members []string) *apiError {
	if len(members) == 0 || len(members) > maxInstancesPerRequest {
		return invalid("Invalid value for field 'instances': %d instances", len(members))
	}
	byName := !m.regional() && !strings.Contains(members[0], "/")
	for _, member := range members {
		instance := m.Find(path.Base(member))
		queued := instance != nil && m.member(*instance).Instance == ""
		url := instanceURL.FindStringSubmatch(member)
		if byName && !instanceName.MatchString(member) || !byName && (queued || url == nil || !slices.Contains(m.Spec.Zones, url[1])) {
			return invalid("Invalid value for field 'instances': '%s'", member)
		}
	}
	return nil
}

func deleteMembers(group *sim.Group, operation *compute.Operation, body compute.InstanceGroupManagersDeleteInstancesRequest) {
	for _, member := range body.Instances {
		if instance := group.Find(path.Base(member)); instance != nil && instance.Phase != sim.Deleting {
			continue
		}
		message := "Instance '" + member + "' is not a member of the group, or is already being deleted."
		if !body.SkipInstancesOnValidationError {
			fail(operation, OperationFailure{Status: http.StatusBadRequest, Code: "INVALID_FIELD_VALUE"}, message)
			return
		}
		operation.Warnings = append(operation.Warnings, &compute.OperationWarnings{Code: "NOT_CRITICAL_ERROR", Message: message})
	}
	for _, member := range body.Instances {
		group.Delete(path.Base(member))
	}
}
