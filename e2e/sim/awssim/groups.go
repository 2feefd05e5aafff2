package awssim

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

var groupPaging = paging{"MaxRecords", 50, 100}

func (c *Cloud) describeGroups(q query) (any, *apiError) {
	names := q.list("AutoScalingGroupNames.member")
	if limit := max(groupPaging.usual, q.number("MaxRecords", 0)); len(names) > limit {
		return nil, badRequest("ValidationError", "The number of group names that may be passed in is limited to %d", limit)
	}
	var groups []astypes.AutoScalingGroup
	for _, group := range c.fleet.Visible() {
		if len(names) > 0 && !slices.Contains(names, group.Spec.Name) {
			continue
		}
		asg := c.autoScalingGroup(group)
		if q.Get("IncludeInstances") == "false" {
			asg.Instances = nil
		}
		if !slices.ContainsFunc(q.filters("Filters.member", "Values.member"), func(f filter) bool { return !f.matches(asg.Tags) }) {
			groups = append(groups, asg)
		}
	}
	groups, next, refusal := page(c, q, groupPaging, groups)
	return struct {
		AutoScalingGroups []astypes.AutoScalingGroup
		NextToken         *string
	}{groups, next}, refusal
}

func (f filter) matches(tags []astypes.TagDescription) bool {
	return slices.ContainsFunc(tags, func(tag astypes.TagDescription) bool {
		if f.name == "tag-key" {
			return slices.Contains(f.values, *tag.Key)
		}
		return (f.name == "tag-value" || f.name == "tag:"+*tag.Key) && slices.Contains(f.values, *tag.Value)
	})
}

var lifecycleStates = map[sim.Phase]astypes.LifecycleState{
	sim.Running:  astypes.LifecycleStateInService,
	sim.Parked:   astypes.LifecycleStateStandby,
	sim.Deleting: astypes.LifecycleStateTerminatingWait,
}

func (c *Cloud) autoScalingGroup(group sim.Group) astypes.AutoScalingGroup {
	spec := group.Spec
	asg := astypes.AutoScalingGroup{
		AutoScalingGroupName: &spec.Name,
		MinSize:              int32Of(spec.Min),
		MaxSize:              int32Of(spec.Max),
		DesiredCapacity:      int32Of(group.Target()),
		LaunchTemplate:       Template(spec.Name, strconv.Itoa(group.Version)),
		Tags:                 Tags(GroupTags(spec)),
	}
	for _, zone := range spec.Zones {
		asg.AvailabilityZones = append(asg.AvailabilityZones, Region+zone)
		asg.AvailabilityZoneIds = append(asg.AvailabilityZoneIds, zoneID(zone))
	}
	for _, instance := range group.Instances {
		if instance.Phase == sim.Ordered {
			continue
		}
		asg.Instances = append(asg.Instances, astypes.Instance{
			InstanceId:           &instance.Name,
			AvailabilityZone:     aws.String(Region + instance.Zone),
			InstanceType:         aws.String(string(c.templateData(spec, instance.Version).InstanceType)),
			LifecycleState:       lifecycleStates[instance.Phase],
			HealthStatus:         aws.String("Healthy"),
			ProtectedFromScaleIn: &instance.Protected,
			LaunchTemplate:       Template(spec.Name, strconv.Itoa(instance.Version)),
		})
	}
	if edit := c.setup(spec.Name).Group; edit != nil {
		edit(&asg)
	}
	return asg
}

func int32Of(n int) *int32 { return aws.Int32(int32(n)) }

func zoneID(suffix string) string { return "use1-az" + strconv.Itoa(int(suffix[0]-'a')+1) }

// GroupTags are the tags of a group. A managed one declares its labels and
// taints in EKS alone.
func GroupTags(spec sim.Spec) map[string]string {
	const template = "k8s.io/cluster-autoscaler/node-template/"
	tags := map[string]string{
		DiscoveryTag: "true",
		"k8s.io/cluster-autoscaler/" + spec.Cluster: "owned",
		"kubernetes.io/cluster/" + spec.Cluster:     "owned",
	}
	for name, quantity := range spec.Resources {
		tags[template+"resources/"+string(name)] = quantity.String()
	}
	if spec.Managed {
		tags["eks:cluster-name"], tags["eks:nodegroup-name"] = spec.Cluster, spec.Name
		return tags
	}
	for key, value := range spec.Labels {
		tags[template+"label/"+key] = value
	}
	for _, taint := range spec.Taints {
		tags[template+"taint/"+taint.Key] = taint.Value + ":" + string(taint.Effect)
	}
	return tags
}

// Tags spells tags as a group has them.
func Tags(tags map[string]string) []astypes.TagDescription {
	var described []astypes.TagDescription
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		described = append(described, astypes.TagDescription{Key: &key, Value: aws.String(tags[key])})
	}
	return described
}

func (c *Cloud) setDesiredCapacity(q query) (any, *apiError) {
	return c.update(q.Get("AutoScalingGroupName"), func(group *sim.Group) *apiError {
		desired := q.number("DesiredCapacity", -1)
		if desired < group.Spec.Min {
			return badRequest("ValidationError", "New SetDesiredCapacity value %d is below min value %d for the AutoScalingGroup.", desired, group.Spec.Min)
		}
		if desired > group.Spec.Max {
			return badRequest("ValidationError", "New SetDesiredCapacity value %d is above max value %d for the AutoScalingGroup.", desired, group.Spec.Max)
		}
		group.Resize(desired)
		return nil
	})
}

func (c *Cloud) terminateInstance(q query) (any, *apiError) {
	id := q.Get("InstanceId")
	notFound := badRequest("ValidationError", "Instance Id not found - No managed instance found for instance ID: %s", id)
	groups := c.fleet.Groups()
	owner := slices.IndexFunc(groups, func(group sim.Group) bool { return group.Find(id) != nil })
	if owner < 0 {
		return nil, notFound
	}
	return c.update(groups[owner].Spec.Name, func(group *sim.Group) *apiError {
		switch instance := group.Find(id); {
		case instance == nil || instance.Phase == sim.Ordered:
			return notFound
		case q.Get("ShouldDecrementDesiredCapacity") != "true":
			group.Replace(id)
		case group.Target() <= group.Spec.Min:
			return badRequest("ValidationError", "Currently, desiredSize equals minSize (%d). Terminating instance without replacement will violate group's min size constraint.", group.Spec.Min)
		default:
			target := group.Target()
			group.Delete(id)
			group.Resize(target - 1)
		}
		return nil
	})
}

func (c *Cloud) setInstanceProtection(q query) (any, *apiError) {
	ids := q.list("InstanceIds.member")
	if len(ids) == 0 || len(ids) > 50 {
		return nil, badRequest("ValidationError", "From 1 to 50 instance IDs may be passed in")
	}
	return c.update(q.Get("AutoScalingGroupName"), func(group *sim.Group) *apiError {
		for _, id := range ids {
			if instance := group.Find(id); instance == nil || instance.Phase == sim.Ordered || instance.Phase == sim.Deleting {
				return badRequest("ValidationError", "The instance %s is not in InService or EnteringStandby or Standby.", id)
			}
		}
		for _, id := range ids {
			group.Find(id).Protected = strings.EqualFold(q.Get("ProtectedFromScaleIn"), "true")
		}
		return nil
	})
}

func (c *Cloud) update(name string, change func(*sim.Group) *apiError) (any, *apiError) {
	refusal := groupNotFound(name)
	c.fleet.Update(name, func(group *sim.Group) { refusal = change(group) })
	return struct{}{}, refusal
}

func groupNotFound(name string) *apiError {
	return badRequest("ValidationError", "AutoScalingGroup name not found - AutoScalingGroup %s not found", name)
}
