package aws

import (
	"cmp"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// graviton matches the names of Arm instance types: a1, or a g after the generation.
var graviton = regexp.MustCompile(`^(a1\.|[a-z]+\d+g)`)

// partialMachineSpec fills in what the group itself shows, for when its launch spec or its instance
// types cannot be read. CPU and memory can then only come from tags.
func partialMachineSpec(spec cloud.MachineSpec, asg astypes.AutoScalingGroup, nodegroup ekstypes.Nodegroup) cloud.MachineSpec {
	settings := launchSettingsOf(asg)
	v := variant{launchSpec: launchSpec{ref: settings.ref}, nodegroup: nodegroup}
	v.typeInfo.InstanceType = ec2types.InstanceType(likelyType(asg))
	if versions := settings.instanceVersions(asg.Instances); len(versions) == 1 {
		v.launchSpec.ref.Version = cmp.Or(versions[0], settings.ref.Version)
	}

	spec = v.baseMachineSpec(spec, settings)
	if graviton.MatchString(spec.Type) || v.imageArch() == ec2types.ArchitectureTypeArm64 {
		spec.Arch = "arm64"
	}
	spec.Mixed = len(settings.overrides) > 1 || len(settings.overrides) == 1 && settings.overrides[0].InstanceType == nil
	pods := cloud.Count(kubelet.DefaultMaxPods)
	spec.SetResource("the kubelet's default", corev1.ResourcePods, pods, pods, pods)
	return spec
}

// likelyType returns the first instance type in the group's overrides, else that of one of
// its instances, else "".
func likelyType(asg astypes.AutoScalingGroup) string {
	var types []string
	for _, override := range launchSettingsOf(asg).overrides {
		types = append(types, aws.ToString(override.InstanceType))
	}
	for _, instance := range asg.Instances {
		types = append(types, aws.ToString(instance.InstanceType))
	}
	return cmp.Or(types...)
}
