package aws

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// translate converts a group as AWS reports it.
func (c *Cloud) translate(asg astypes.AutoScalingGroup) cloud.Group {
	name, tags, settings := aws.ToString(asg.AutoScalingGroupName), tagsOf(asg), launchSettingsOf(asg)
	group := cloud.Group{
		ID:                name,
		Name:              name,
		Alias:             tags[nodegroupTag],
		Scope:             c.scope(asg),
		Clusters:          clustersOf(tags),
		Min:               int(aws.ToInt32(asg.MinSize)),
		Max:               int(aws.ToInt32(asg.MaxSize)),
		Target:            int(aws.ToInt32(asg.DesiredCapacity)),
		DirectLaunchZones: c.directLaunchZones(asg),
		InstancesListed:   true,
		MachineRevision:   machineRevision(asg),
		Refusal:           refusal(asg),
		Warnings:          append(warnings(asg), c.policyWarnings(asg)...),
	}
	for _, instance := range asg.Instances {
		state, member := stateOf(instance.LifecycleState)
		if !member {
			continue
		}
		group.Instances = append(group.Instances, cloud.Instance{
			ID:           providerID(instance),
			State:        state,
			Zone:         aws.ToString(instance.AvailabilityZone),
			Type:         aws.ToString(instance.InstanceType),
			LaunchConfig: settings.launchConfigOf(instance),
		})
		// A retained instance stays until someone terminates it, perhaps for days:
		// https://docs.aws.amazon.com/autoscaling/ec2/userguide/instance-lifecycle-policy.html
		leaving := state == cloud.Deleting && instance.LifecycleState != astypes.LifecycleStateTerminatingRetained
		group.InstancesChanging = group.InstancesChanging || leaving || state == cloud.Booting
	}
	group.InstancesChanging = group.InstancesChanging || group.Orders() > 0
	return group
}

func machineRevision(asg astypes.AutoScalingGroup) string {
	settings := launchSettingsOf(asg)
	return digest(settings.ref, asg.MixedInstancesPolicy, zonesOf(asg), tagsOf(asg), settings.instanceVersions(asg.Instances))
}

func providerID(instance astypes.Instance) string {
	return "aws:///" + aws.ToString(instance.AvailabilityZone) + "/" + aws.ToString(instance.InstanceId)
}

func instanceID(providerID string) string {
	return providerID[strings.LastIndexByte(providerID, '/')+1:]
}

// stateOf maps a lifecycle state
// (https://docs.aws.amazon.com/autoscaling/ec2/userguide/ec2-auto-scaling-lifecycle.html).
// It counts an unknown state as running, so that nodeweir never lowers the target on the
// assumption that the instance is absent.
func stateOf(lifecycle astypes.LifecycleState) (state cloud.State, member bool) {
	switch family, _, _ := strings.Cut(string(lifecycle), ":"); family {
	case "Warmed", "Detached":
		return "", false
	case "Pending":
		return cloud.Booting, true
	case "EnteringStandby", "Standby":
		return cloud.Standby, true
	case "Terminating", "Terminated", "Detaching":
		return cloud.Deleting, true
	}
	return cloud.Running, true
}

// refusal returns why nodeweir cannot manage the group safely, or the zero Condition.
func refusal(asg astypes.AutoScalingGroup) condition.Condition {
	if asg.Status != nil {
		return condition.New(condition.GroupDeleting, fmt.Sprintf("it is being deleted (status %q)", *asg.Status), "wait until it is gone, and remove its name from nodeweir's config or flags")
	}
	if asg.Operator != nil && asg.Operator.Principal != nil {
		return condition.New(condition.ManagedElsewhere, fmt.Sprintf("only %s may change it", *asg.Operator.Principal), "change its tags or nodeweir's config so that it is not selected")
	}
	if unit := aws.ToString(asg.DesiredCapacityType); unit != "" && unit != "units" {
		return condition.New(condition.GroupUnsupported, fmt.Sprintf("its size is counted in %s, not in instances", unit), "set its desired capacity type to units")
	}
	for _, override := range launchSettingsOf(asg).overrides {
		if weight := aws.ToString(override.WeightedCapacity); weight != "" && weight != "1" {
			return condition.New(condition.GroupUnsupported, fmt.Sprintf("an instance type has weight %s, so its size is not a number of instances", weight),
				"remove the weights, or make one group for each size")
		}
	}
	return condition.Condition{}
}

const launchSuspended = "the group's Launch process is suspended, so it cannot grow"

func warnings(asg astypes.AutoScalingGroup) condition.List {
	fix := func(verb, process string) string {
		return fmt.Sprintf("%[1]s its %[2]s process with: aws autoscaling %[1]s-processes --scaling-processes %[2]s --auto-scaling-group-name=%[3]s",
			verb, process, phrase.ShellWord(aws.ToString(asg.AutoScalingGroupName)))
	}
	var found condition.List
	if suspended(asg, "Launch") {
		found = append(found, condition.New(condition.LaunchSuspended, launchSuspended, fix("resume", "Launch")))
	}
	if suspended(asg, "Terminate") {
		found = append(found, condition.New(condition.TerminateSuspended, "the group's Terminate process is suspended, so it may not shrink", fix("resume", "Terminate")))
	}
	// EKS drains a managed node group's nodes before a rebalancing terminates them. For
	// AZRebalance, see
	// https://docs.aws.amazon.com/autoscaling/ec2/userguide/as-suspend-resume-processes.html
	if len(asg.AvailabilityZones) > 1 && !suspended(asg, "AZRebalance") && tagsOf(asg)[nodegroupTag] == "" {
		found = append(found, condition.New(condition.AZRebalanceEnabled,
			"after a scale-down AWS may terminate nodes without a drain, since the group's AZRebalance process evens out its zones", fix("suspend", "AZRebalance")))
	}
	return found
}

func suspended(asg astypes.AutoScalingGroup, process string) bool {
	return slices.ContainsFunc(asg.SuspendedProcesses, func(p astypes.SuspendedProcess) bool { return aws.ToString(p.ProcessName) == process })
}

// zonesOf sorts the zones, since their order in AWS's responses means nothing.
func zonesOf(asg astypes.AutoScalingGroup) []string {
	return slices.Sorted(slices.Values(asg.AvailabilityZones))
}

// digest is a short fingerprint of plain data.
func digest(parts ...any) string {
	encoded, _ := json.Marshal(parts) // Plain data always encodes.
	return cloud.Fingerprint(string(encoded))
}
