package aws

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// source names a launch configuration, or a version of a launch template.
type source struct {
	Configuration string
	TemplateID    string
	TemplateName  string
	Version       string
}

func sourceOf(configuration *string, template *astypes.LaunchTemplateSpecification) source {
	if template == nil {
		return source{Configuration: aws.ToString(configuration)}
	}
	return source{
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

func (s source) isAlias() bool { return strings.HasPrefix(s.Version, "$") }

func (s source) String() string {
	if s.Version == "" {
		return s.Configuration
	}
	return cmp.Or(s.TemplateID, s.TemplateName) + ":" + s.Version
}

// launchPlan is what a group itself says about the instances it launches.
type launchPlan struct {
	source    source
	overrides []astypes.LaunchTemplateOverrides
	spot      bool
}

func planOf(asg astypes.AutoScalingGroup) launchPlan {
	policy := asg.MixedInstancesPolicy
	if policy == nil || policy.LaunchTemplate == nil {
		return launchPlan{source: sourceOf(asg.LaunchConfigurationName, asg.LaunchTemplate)}
	}
	plan := launchPlan{
		source:    sourceOf(nil, policy.LaunchTemplate.LaunchTemplateSpecification),
		overrides: policy.LaunchTemplate.Overrides,
	}
	if shares := policy.InstancesDistribution; shares != nil && shares.OnDemandPercentageAboveBaseCapacity != nil {
		plan.spot = *shares.OnDemandPercentageAboveBaseCapacity == 0
	}
	return plan
}

func (p launchPlan) followsAlias() bool {
	return p.source.isAlias() || slices.ContainsFunc(p.overrides, func(override astypes.LaunchTemplateOverrides) bool {
		return sourceOf(nil, override.LaunchTemplateSpecification).isAlias()
	})
}

// launchConfig includes the overrides, which change what is launched without
// any change to the template.
func (p launchPlan) launchConfig(s source) string {
	if len(p.overrides) == 0 {
		return s.String()
	}
	return s.String() + "+" + digest(p.overrides)
}

// launchConfigOf takes an instance to stem from today's overrides if they
// still offer its type; AWS does not record which ones it came from.
func (p launchPlan) launchConfigOf(instance astypes.Instance) string {
	s := sourceOf(instance.LaunchConfigurationName, instance.LaunchTemplate)
	if s == (source{}) || s.isAlias() {
		return ""
	}
	offered := slices.ContainsFunc(p.overrides, func(override astypes.LaunchTemplateOverrides) bool {
		return override.InstanceType == nil || *override.InstanceType == aws.ToString(instance.InstanceType)
	})
	if !offered {
		return s.String()
	}
	return p.launchConfig(s)
}

// aliasEvidence is the template versions that a group's instances were made
// from, if the group follows an alias. A change hints that the alias has moved.
func (p launchPlan) aliasEvidence(instances []astypes.Instance) []string {
	if !p.source.isAlias() {
		return nil
	}
	var versions []string
	for _, instance := range instances {
		versions = append(versions, sourceOf(nil, instance.LaunchTemplate).Version)
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}
