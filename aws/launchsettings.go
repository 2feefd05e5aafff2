package aws

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// launchRef names a launch configuration, or a version of a launch template. Its fields are
// exported so that digest can encode them.
type launchRef struct {
	Configuration string
	TemplateID    string
	TemplateName  string
	Version       string
}

func launchRefOf(configuration *string, template *astypes.LaunchTemplateSpecification) launchRef {
	if template == nil {
		return launchRef{Configuration: aws.ToString(configuration)}
	}
	return launchRef{
		TemplateID:   aws.ToString(template.LaunchTemplateId),
		TemplateName: aws.ToString(template.LaunchTemplateName),
		Version:      cmp.Or(aws.ToString(template.Version), defaultVersion),
	}
}

// The aliases that a group may give for a launch template's version.
const (
	defaultVersion = "$Default"
	latestVersion  = "$Latest"
)

func (ref launchRef) isAlias() bool { return strings.HasPrefix(ref.Version, "$") }

func (ref launchRef) String() string {
	if ref.Version == "" {
		return ref.Configuration
	}
	return cmp.Or(ref.TemplateID, ref.TemplateName) + ":" + ref.Version
}

// launchSettings are the fields of a group that say what it launches.
type launchSettings struct {
	ref       launchRef
	overrides []astypes.LaunchTemplateOverrides
	spot      bool
	// prioritized reports that AWS tries the overrides in their order.
	prioritized bool
	// cheapestOnDemand reports that AWS picks the cheapest override for an On-Demand instance.
	cheapestOnDemand bool
}

func launchSettingsOf(asg astypes.AutoScalingGroup) launchSettings {
	policy := asg.MixedInstancesPolicy
	if policy == nil || policy.LaunchTemplate == nil {
		return launchSettings{ref: launchRefOf(asg.LaunchConfigurationName, asg.LaunchTemplate)}
	}
	settings := launchSettings{
		ref:       launchRefOf(nil, policy.LaunchTemplate.LaunchTemplateSpecification),
		overrides: policy.LaunchTemplate.Overrides,
	}
	// InstancesDistribution has the defaults.
	distribution := cmp.Or(policy.InstancesDistribution, &astypes.InstancesDistribution{})
	settings.spot = distribution.OnDemandPercentageAboveBaseCapacity != nil && *distribution.OnDemandPercentageAboveBaseCapacity == 0
	strategy := cmp.Or(aws.ToString(distribution.OnDemandAllocationStrategy), "prioritized")
	settings.cheapestOnDemand = strategy == "lowest-price"
	if settings.spot {
		strategy = aws.ToString(distribution.SpotAllocationStrategy)
	}
	settings.prioritized = strings.HasSuffix(strategy, "prioritized") && len(settings.overrides) > 0 && settings.overrides[0].InstanceType != nil
	return settings
}

func (s launchSettings) usesAlias() bool {
	return s.ref.isAlias() || slices.ContainsFunc(s.overrides, func(override astypes.LaunchTemplateOverrides) bool {
		return launchRefOf(nil, override.LaunchTemplateSpecification).isAlias()
	})
}

// launchConfig returns the value for cloud.MachineSpec.LaunchConfig. It includes the
// overrides, which change what is launched without any change to the template.
func (s launchSettings) launchConfig(ref launchRef) string {
	if len(s.overrides) == 0 {
		return ref.String()
	}
	return ref.String() + "+" + digest(s.overrides)
}

// launchConfigOf assumes that an instance came from the current overrides if they still
// include its type. DescribeAutoScalingGroups does not say which ones it came from.
func (s launchSettings) launchConfigOf(instance astypes.Instance) string {
	ref := launchRefOf(instance.LaunchConfigurationName, instance.LaunchTemplate)
	if ref == (launchRef{}) || ref.isAlias() {
		return ""
	}
	included := slices.ContainsFunc(s.overrides, func(override astypes.LaunchTemplateOverrides) bool {
		return override.InstanceType == nil || *override.InstanceType == aws.ToString(instance.InstanceType)
	})
	if !included {
		return ref.String()
	}
	return s.launchConfig(ref)
}

// instanceVersions returns the template versions that a group's instances were launched
// from, if the group uses an alias. A change suggests that the alias has moved.
func (s launchSettings) instanceVersions(instances []astypes.Instance) []string {
	if !s.ref.isAlias() {
		return nil
	}
	var versions []string
	for _, instance := range instances {
		versions = append(versions, launchRefOf(nil, instance.LaunchTemplate).Version)
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}
