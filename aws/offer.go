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

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// family is a kind of node image, which decides how the kubelet is set up.
type family string

const (
	unknownFamily family = ""
	amazonLinux   family = "Amazon Linux for EKS"
	bottlerocket  family = "Bottlerocket"
	windows       family = "Windows"
)

// offer is one kind of instance that a group may launch.
type offer struct {
	recipe    recipe
	image     ec2types.Image
	nodegroup ekstypes.Nodegroup
	info      ec2types.InstanceTypeInfo
}

// offers lists all that a group may launch, which is at least one kind.
// Warnings go to m.
func (c *catalog) offers(ctx context.Context, m *cloud.MachineSpec, group cloud.Group, plan launchPlan, nodegroup ekstypes.Nodegroup) (offers []offer, err error) {
	overrides := plan.overrides
	if len(overrides) == 0 {
		overrides = []astypes.LaunchTemplateOverrides{{}}
	}
	recipes := map[source]recipe{}
	var unmatched string
	for _, override := range overrides {
		s := plan.source
		if override.LaunchTemplateSpecification != nil {
			s = sourceOf(nil, override.LaunchTemplateSpecification)
		}
		if _, read := recipes[s]; !read {
			if recipes[s], err = c.recipe(ctx, group, s); err != nil {
				return nil, err
			}
		}

		base := offer{recipe: recipes[s].with(override), nodegroup: nodegroup}
		if base.image, err = c.image(ctx, m, base.recipe.imageID); err != nil {
			return nil, err
		}
		typed, err := c.withTypes(ctx, base)
		if err != nil {
			return nil, err
		}
		if len(typed) == 0 {
			var fix string
			unmatched, fix = base.whyNoType()
			m.WarnTemplate(unmatched, fix)
		}
		offers = append(offers, typed...)
	}
	if len(offers) == 0 {
		return nil, errors.New(unmatched)
	}
	return offers, nil
}

func (r recipe) with(override astypes.LaunchTemplateOverrides) recipe {
	r.imageID = cmp.Or(aws.ToString(override.ImageId), r.imageID)
	if override.InstanceType != nil || override.InstanceRequirements != nil {
		r.instanceType, r.requirements = aws.ToString(override.InstanceType), requirementsJSON(override.InstanceRequirements)
	}
	return r
}

// withTypes returns a copy of base for each instance type that its recipe allows.
func (c *catalog) withTypes(ctx context.Context, base offer) (offers []offer, err error) {
	var names []string
	if base.recipe.instanceType != "" {
		names = []string{base.recipe.instanceType}
	} else if base.recipe.requirements != "" {
		if names, err = c.matchingTypes(ctx, base.recipe.requirements, base.imageArch()); err != nil {
			return nil, err
		}
	}
	infos, err := c.instanceTypes(ctx, names)
	for _, base.info = range infos {
		offers = append(offers, base)
	}
	return offers, err
}

// whyNoType explains why the launch spec matches no instance type.
func (o offer) whyNoType() (message, fix string) {
	switch {
	case o.recipe.instanceType != "":
		return fmt.Sprintf("instance type %q is not offered in this region", o.recipe.instanceType), "replace it with a type that the region offers"
	case o.recipe.requirements != "":
		return fmt.Sprintf("no %s instance type meets the group's instance requirements", o.imageArch()), "widen the requirements, or use an image of another architecture"
	}
	return fmt.Sprintf("%s names neither an instance type nor instance requirements", o.recipe.source), "set an instance type in it, or in the group's overrides"
}

// imageName is all the text that names the image, in lower case.
func (o offer) imageName() string {
	return strings.ToLower(string(o.nodegroup.AmiType) + " " + aws.ToString(o.image.Name))
}

func (o offer) imageArch() ec2types.ArchitectureType {
	if o.image.Architecture != "" {
		return ec2types.ArchitectureType(o.image.Architecture)
	}
	if name := o.imageName(); strings.Contains(name, "arm_64") || strings.Contains(name, "arm64") {
		return ec2types.ArchitectureTypeArm64
	}
	return ec2types.ArchitectureTypeX8664
}

// arch is spelled as in the kubernetes.io/arch label.
func (o offer) arch() string {
	if processor := o.info.ProcessorInfo; processor != nil && slices.Contains(processor.SupportedArchitectures, ec2types.ArchitectureTypeArm64) {
		return "arm64"
	}
	return "amd64"
}

func (o offer) family() family {
	switch name := o.imageName(); {
	case strings.EqualFold(string(o.image.Platform), "windows"), strings.HasPrefix(name, "windows_"), strings.Contains(name, "windows_server"):
		return windows
	case strings.Contains(name, "bottlerocket"):
		return bottlerocket
	case strings.HasPrefix(name, "al2"), strings.Contains(name, "amazon-eks-"), strings.Contains(name, "/eks/optimized-ami/"):
		return amazonLinux
	}
	return o.recipe.userData.family
}
