package aws

import (
	"cmp"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// graviton matches the names of Arm instance types: a1, or a g after the generation.
var graviton = regexp.MustCompile(`^(a1\.|[a-z]+\d+g)`)

// withoutEC2 completes m as far as the group itself tells. Only tags can then give it a size.
func withoutEC2(m cloud.MachineSpec, asg astypes.AutoScalingGroup, nodegroup ekstypes.Nodegroup) cloud.MachineSpec {
	plan := planOf(asg)
	o := offer{recipe: recipe{source: plan.source}, nodegroup: nodegroup}
	o.info.InstanceType = ec2types.InstanceType(likelyType(asg))
	if versions := plan.aliasEvidence(asg.Instances); len(versions) == 1 {
		o.recipe.source.Version = cmp.Or(versions[0], plan.source.Version)
	}

	m = o.unsized(m, plan)
	if graviton.MatchString(m.Type) || o.imageArch() == ec2types.ArchitectureTypeArm64 {
		m.Arch = "arm64"
	}
	m.Mixed = len(plan.overrides) > 1 || len(plan.overrides) == 1 && plan.overrides[0].InstanceType == nil
	m.Capacity = corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(cloud.DefaultMaxPods, resource.DecimalSI)}
	m.Allocatable = m.Capacity.DeepCopy()
	return m
}

// likelyType is the first that the group names, else that of an instance, else empty.
func likelyType(asg astypes.AutoScalingGroup) string {
	var types []string
	for _, override := range planOf(asg).overrides {
		types = append(types, aws.ToString(override.InstanceType))
	}
	for _, instance := range asg.Instances {
		types = append(types, aws.ToString(instance.InstanceType))
	}
	return cmp.Or(types...)
}
