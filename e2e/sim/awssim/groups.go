package awssim

import (
	"maps"
	"slices"
	"strconv"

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
		if len(names) == 1 {
			c.fleet.RecordRead(group)
		}
		asg := c.autoScalingGroup(group)
		if q.Get("IncludeInstances") == "false" {
			asg.Instances = nil
		}
		if !slices.ContainsFunc(q.filters("Filters.member", "Values.member"), func(f filter) bool { return !f.matches(asg.Tags) }) {
			groups = append(groups, asg)
		}
	}
	groups, next, apiErr := page(c, q, groupPaging, groups)
	return struct {
		AutoScalingGroups []astypes.AutoScalingGroup
		NextToken         *string
	}{groups, next}, apiErr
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
	sim.Standby:  astypes.LifecycleStateStandby,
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
	if c.launchAllowed.Load() {
		asg.SuspendedProcesses = []astypes.SuspendedProcess{{ProcessName: aws.String("AZRebalance")}}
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

func groupNotFound(name string) *apiError {
	return badRequest("ValidationError", "AutoScalingGroup name not found - AutoScalingGroup %s not found", name)
}
