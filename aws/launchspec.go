package aws

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeweir/nodeweir/aws/userdata"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// launchSpec is the part of a launch configuration or launch template version that affects the node.
type launchSpec struct {
	// ref has a version number, never an alias.
	ref          launchRef
	instanceType string
	// requirements are the instance requirements as JSON, if they replace instanceType.
	requirements string
	imageID      string
	spot         bool
	// vCPUs is zero unless the template turns off cores or threads.
	vCPUs int64
	// efas counts the Elastic Fabric Adapters.
	efas int64
	// volumes are the sizes in GiB by device name.
	volumes  map[string]int64
	userData userdata.UserData
}

// launchSpec reads what a reference names, on behalf of a group.
func (c *catalog) launchSpec(ctx context.Context, group cloud.Group, ref launchRef) (launchSpec, error) {
	if ref.isAlias() {
		ref = c.aliases.resolve(ctx, c.ec2, group, ref)
	}
	if known, ok := c.launchSpecs.load(ref); ok {
		return known, nil
	}

	read := c.launchTemplate
	if ref.Version == "" {
		read = c.launchConfiguration
	}
	spec, err := read(ctx, ref)
	if err != nil {
		return launchSpec{}, err
	}
	ref.Version = spec.ref.Version
	c.launchSpecs.store(ref, spec)
	return spec, nil
}

func (c *catalog) launchConfiguration(ctx context.Context, ref launchRef) (launchSpec, error) {
	if ref.Configuration == "" {
		return launchSpec{}, errors.New("the group has neither a launch template nor a launch configuration: give it one")
	}
	response, err := c.autoscaling.DescribeLaunchConfigurations(ctx, &autoscaling.DescribeLaunchConfigurationsInput{LaunchConfigurationNames: []string{ref.Configuration}})
	if err != nil {
		return launchSpec{}, readError("autoscaling:DescribeLaunchConfigurations", err)
	}
	if len(response.LaunchConfigurations) == 0 {
		return launchSpec{}, fmt.Errorf("launch configuration %q: %w", ref.Configuration, cloud.ErrNotFound)
	}

	configuration := response.LaunchConfigurations[0]
	spec := launchSpec{
		ref:          ref,
		instanceType: aws.ToString(configuration.InstanceType),
		imageID:      aws.ToString(configuration.ImageId),
		spot:         aws.ToString(configuration.SpotPrice) != "",
		volumes:      map[string]int64{},
		userData:     userdata.Parse(aws.ToString(configuration.UserData)),
	}
	for _, mapping := range configuration.BlockDeviceMappings {
		if mapping.Ebs != nil {
			spec.volumes[aws.ToString(mapping.DeviceName)] = int64(aws.ToInt32(mapping.Ebs.VolumeSize))
		}
	}
	return spec, nil
}

func (c *catalog) launchTemplate(ctx context.Context, ref launchRef) (launchSpec, error) {
	version, err := c.templateVersion(ctx, ref, false)
	if err != nil {
		return launchSpec{}, err
	}
	spec := templateLaunchSpec(version)
	if strings.HasPrefix(spec.imageID, "resolve:ssm:") {
		// ResolveAlias needs a permission on the SSM parameter, which nodeweir can do without.
		resolved, err := c.templateVersion(ctx, spec.ref, true)
		if err == nil {
			spec.imageID = aws.ToString(resolved.LaunchTemplateData.ImageId)
		} else if !errors.Is(err, cloud.ErrForbidden) && !errors.Is(err, cloud.ErrRejected) {
			return launchSpec{}, err
		}
	}
	return spec, nil
}

func (c *catalog) templateVersion(ctx context.Context, ref launchRef, resolveImage bool) (ec2types.LaunchTemplateVersion, error) {
	query := ec2.DescribeLaunchTemplateVersionsInput{Versions: []string{ref.Version}, ResolveAlias: &resolveImage}
	// DescribeLaunchTemplateVersions takes the ID or the name, not both.
	if ref.TemplateID != "" {
		query.LaunchTemplateId = &ref.TemplateID
	} else {
		query.LaunchTemplateName = &ref.TemplateName
	}
	response, err := c.ec2.DescribeLaunchTemplateVersions(ctx, &query)
	if err != nil {
		return ec2types.LaunchTemplateVersion{}, fmt.Errorf("launch template %s: %w", ref, readError("ec2:DescribeLaunchTemplateVersions", err))
	}
	if len(response.LaunchTemplateVersions) == 0 || response.LaunchTemplateVersions[0].LaunchTemplateData == nil {
		return ec2types.LaunchTemplateVersion{}, fmt.Errorf("launch template %s: %w", ref, cloud.ErrNotFound)
	}
	return response.LaunchTemplateVersions[0], nil
}

func templateLaunchSpec(version ec2types.LaunchTemplateVersion) launchSpec {
	data := version.LaunchTemplateData
	spec := launchSpec{
		ref:          launchRef{TemplateID: aws.ToString(version.LaunchTemplateId), Version: strconv.FormatInt(aws.ToInt64(version.VersionNumber), 10)},
		instanceType: string(data.InstanceType),
		requirements: requirementsJSON(data.InstanceRequirements),
		imageID:      aws.ToString(data.ImageId),
		spot:         data.InstanceMarketOptions != nil && data.InstanceMarketOptions.MarketType == ec2types.MarketTypeSpot,
		volumes:      map[string]int64{},
		userData:     userdata.Parse(aws.ToString(data.UserData)),
	}
	if options := data.CpuOptions; options != nil {
		spec.vCPUs = int64(aws.ToInt32(options.CoreCount)) * int64(aws.ToInt32(options.ThreadsPerCore))
	}
	for _, mapping := range data.BlockDeviceMappings {
		if mapping.Ebs != nil {
			spec.volumes[aws.ToString(mapping.DeviceName)] = int64(aws.ToInt32(mapping.Ebs.VolumeSize))
		}
	}
	for _, nic := range data.NetworkInterfaces {
		if strings.HasPrefix(aws.ToString(nic.InterfaceType), "efa") {
			spec.efas++
		}
	}
	return spec
}
