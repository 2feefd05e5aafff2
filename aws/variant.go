package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/nodeweir/nodeweir/aws/userdata"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// variant is one kind of instance that a group may launch: an instance type with a launch
// spec and an image. A mixed instances policy has several.
type variant struct {
	launchSpec launchSpec
	image      ec2types.Image
	nodegroup  ekstypes.Nodegroup
	typeInfo   ec2types.InstanceTypeInfo
}

// variants returns all that a group may launch, which is at least one. It adds warnings to spec.
func (c *catalog) variants(ctx context.Context, spec *cloud.MachineSpec, group cloud.Group, settings launchSettings, nodegroup ekstypes.Nodegroup) (variants []variant, err error) {
	overrides := settings.overrides
	if len(overrides) == 0 {
		overrides = []astypes.LaunchTemplateOverrides{{}}
	}
	launchSpecs := map[launchRef]launchSpec{}
	var noTypeMessage string
	for _, override := range overrides {
		ref := settings.ref
		if override.LaunchTemplateSpecification != nil {
			ref = launchRefOf(nil, override.LaunchTemplateSpecification)
		}
		if _, read := launchSpecs[ref]; !read {
			if launchSpecs[ref], err = c.launchSpec(ctx, group, ref); err != nil {
				return nil, err
			}
		}

		base := variant{launchSpec: launchSpecs[ref].with(override), nodegroup: nodegroup}
		if base.image, err = c.image(ctx, spec, base.launchSpec.imageID); err != nil {
			return nil, err
		}
		typed, err := c.withTypes(ctx, base)
		if err != nil {
			return nil, err
		}
		if len(typed) == 0 {
			var fix string
			noTypeMessage, fix = base.whyNoType()
			spec.WarnTemplate(noTypeMessage, fix)
		}
		variants = append(variants, typed...)
	}
	if len(variants) == 0 {
		return nil, errors.New(noTypeMessage)
	}
	return variants, nil
}

func (l launchSpec) with(override astypes.LaunchTemplateOverrides) launchSpec {
	l.imageID = cmp.Or(aws.ToString(override.ImageId), l.imageID)
	if override.InstanceType != nil || override.InstanceRequirements != nil {
		l.instanceType, l.requirements = aws.ToString(override.InstanceType), requirementsJSON(override.InstanceRequirements)
	}
	return l
}

// withTypes returns a copy of base for each instance type that its launch spec allows.
func (c *catalog) withTypes(ctx context.Context, base variant) (variants []variant, err error) {
	var names []string
	if base.launchSpec.instanceType != "" {
		names = []string{base.launchSpec.instanceType}
	} else if base.launchSpec.requirements != "" {
		if names, err = c.matchingTypes(ctx, base.launchSpec.requirements, base.imageArch()); err != nil {
			return nil, err
		}
	}
	infos, err := c.instanceTypes(ctx, names)
	for _, base.typeInfo = range infos {
		variants = append(variants, base)
	}
	return variants, err
}

// whyNoType explains why the launch spec matches no instance type.
func (v variant) whyNoType() (message, fix string) {
	switch {
	case v.launchSpec.instanceType != "":
		return fmt.Sprintf("instance type %q is not offered in this region", v.launchSpec.instanceType), "replace it with a type that the region offers"
	case v.launchSpec.requirements != "":
		return fmt.Sprintf("no %s instance type meets the group's instance requirements", v.imageArch()), "widen the requirements, or use an image of another architecture"
	}
	return fmt.Sprintf("%s names neither an instance type nor instance requirements", v.launchSpec.ref), "set an instance type in it, or in the group's overrides"
}

// imageName is all the text that names the image, in lower case.
func (v variant) imageName() string {
	return strings.ToLower(string(v.nodegroup.AmiType) + " " + aws.ToString(v.image.Name))
}

func (v variant) imageArch() ec2types.ArchitectureType {
	if v.image.Architecture != "" {
		return ec2types.ArchitectureType(v.image.Architecture)
	}
	if name := v.imageName(); strings.Contains(name, "arm_64") || strings.Contains(name, "arm64") {
		return ec2types.ArchitectureTypeArm64
	}
	return ec2types.ArchitectureTypeX8664
}

// arch is spelled as in the kubernetes.io/arch label.
func (v variant) arch() string {
	if processor := v.typeInfo.ProcessorInfo; processor != nil && slices.Contains(processor.SupportedArchitectures, ec2types.ArchitectureTypeArm64) {
		return "arm64"
	}
	return "amd64"
}

func (v variant) family() userdata.Family {
	switch name := v.imageName(); {
	case strings.EqualFold(string(v.image.Platform), "windows"), strings.HasPrefix(name, "windows_"), strings.Contains(name, "windows_server"):
		return userdata.Windows
	case strings.Contains(name, "bottlerocket"):
		return userdata.Bottlerocket
	case strings.HasPrefix(name, "al2"), strings.Contains(name, "amazon-eks-"), strings.Contains(name, "/eks/optimized-ami/"):
		return userdata.AmazonLinux
	}
	return v.launchSpec.userData.Family
}
