package aws

import (
	"cmp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// maxPricedTypes is how many of the types that meet a group's instance requirements count
// towards its price. Hundreds may meet them, and Auto Scaling favours the cheap ones.
const maxPricedTypes = 10

// billingOf takes the variants in the order of the group's overrides. The defaults
// are those of the API's InstancesDistribution.
func billingOf(asg astypes.AutoScalingGroup, settings launchSettings, variants []variant) cloud.Billing {
	billing := cloud.Billing{OnDemandChoice: cloud.FirstType}
	for _, v := range variants {
		if t := v.billedType(); !slices.Contains(billing.Types, t) {
			billing.Types = append(billing.Types, t)
		}
	}
	if slices.ContainsFunc(variants, func(v variant) bool { return v.launchSpec.instanceType == "" }) {
		slices.SortFunc(billing.Types, func(a, b cloud.InstanceType) int {
			return cmp.Or(cmp.Compare(a.Accelerators, b.Accelerators), cmp.Compare(a.CPUs, b.CPUs), cmp.Compare(a.GiB, b.GiB), cmp.Compare(a.Name, b.Name))
		})
		billing.Types, billing.OnDemandChoice = billing.Types[:min(len(billing.Types), maxPricedTypes)], cloud.CheapestType
	}
	if policy := asg.MixedInstancesPolicy; policy != nil && policy.InstancesDistribution != nil {
		distribution := policy.InstancesDistribution
		billing.OnDemandBase = int(aws.ToInt32(distribution.OnDemandBaseCapacity))
		if percent := distribution.OnDemandPercentageAboveBaseCapacity; percent != nil {
			billing.SpotShare = float64(100-*percent) / 100
		}
	}
	if settings.cheapestOnDemand {
		billing.OnDemandChoice = cloud.CheapestType
	}
	return billing
}

func (v variant) billedType() cloud.InstanceType {
	t := cloud.InstanceType{
		Name: string(v.typeInfo.InstanceType),
		CPUs: float64(aws.ToInt32(v.typeInfo.VCpuInfo.DefaultVCpus)),
		GiB:  float64(aws.ToInt64(v.typeInfo.MemoryInfo.SizeInMiB)) / 1024,
	}
	for name, count := range v.acceleratorDevices() {
		if name != "aws.amazon.com/neuroncore" {
			t.Accelerators += float64(count)
		}
	}
	return t
}
