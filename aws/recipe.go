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

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// recipe is what matters of a launch configuration or a launch template version.
type recipe struct {
	// source has a version number, never an alias.
	source       source
	instanceType string
	// requirements stand in for instanceType; see requirementsJSON.
	requirements string
	imageID      string
	spot         bool
	// vCPUs is zero unless the template turns off cores or threads.
	vCPUs int64
	efas  int64
	// volumes are the sizes in GiB by device name.
	volumes  map[string]int64
	userData userData
}

// recipe reads a source on behalf of a group.
func (c *catalog) recipe(ctx context.Context, group cloud.Group, s source) (recipe, error) {
	if s.isAlias() {
		s = c.aliases.resolve(ctx, c.ec2, group, s)
	}
	if known, ok := c.recipes.load(s); ok {
		return known, nil
	}

	read := c.launchTemplate
	if s.Version == "" {
		read = c.launchConfiguration
	}
	r, err := read(ctx, s)
	if err != nil {
		return recipe{}, err
	}
	s.Version = r.source.Version
	c.recipes.store(s, r)
	return r, nil
}

func (c *catalog) launchConfiguration(ctx context.Context, s source) (recipe, error) {
	if s.Configuration == "" {
		return recipe{}, errors.New("the group has neither a launch template nor a launch configuration: give it one")
	}
	answer, err := c.autoscaling.DescribeLaunchConfigurations(ctx, &autoscaling.DescribeLaunchConfigurationsInput{LaunchConfigurationNames: []string{s.Configuration}})
	if err != nil {
		return recipe{}, readError("autoscaling:DescribeLaunchConfigurations", err)
	}
	if len(answer.LaunchConfigurations) == 0 {
		return recipe{}, fmt.Errorf("launch configuration %q: %w", s.Configuration, cloud.ErrNotFound)
	}

	configuration := answer.LaunchConfigurations[0]
	r := recipe{
		source:       s,
		instanceType: aws.ToString(configuration.InstanceType),
		imageID:      aws.ToString(configuration.ImageId),
		spot:         aws.ToString(configuration.SpotPrice) != "",
		volumes:      map[string]int64{},
		userData:     parseUserData(aws.ToString(configuration.UserData)),
	}
	for _, mapping := range configuration.BlockDeviceMappings {
		if mapping.Ebs != nil {
			r.volumes[aws.ToString(mapping.DeviceName)] = int64(aws.ToInt32(mapping.Ebs.VolumeSize))
		}
	}
	return r, nil
}

func (c *catalog) launchTemplate(ctx context.Context, s source) (recipe, error) {
	version, err := c.templateVersion(ctx, s, false)
	if err != nil {
		return recipe{}, err
	}
	r := templateRecipe(version)
	if strings.HasPrefix(r.imageID, "resolve:ssm:") {
		// Resolving takes a permission on the parameter, which is optional.
		resolved, err := c.templateVersion(ctx, r.source, true)
		if err == nil {
			r.imageID = aws.ToString(resolved.LaunchTemplateData.ImageId)
		} else if !errors.Is(err, cloud.ErrForbidden) && !errors.Is(err, cloud.ErrRejected) {
			return recipe{}, err
		}
	}
	return r, nil
}

func (c *catalog) templateVersion(ctx context.Context, s source, resolveImage bool) (ec2types.LaunchTemplateVersion, error) {
	query := ec2.DescribeLaunchTemplateVersionsInput{Versions: []string{s.Version}, ResolveAlias: &resolveImage}
	// AWS takes the ID or the name, not both.
	if s.TemplateID != "" {
		query.LaunchTemplateId = &s.TemplateID
	} else {
		query.LaunchTemplateName = &s.TemplateName
	}
	answer, err := c.ec2.DescribeLaunchTemplateVersions(ctx, &query)
	if err != nil {
		return ec2types.LaunchTemplateVersion{}, fmt.Errorf("launch template %s: %w", s, readError("ec2:DescribeLaunchTemplateVersions", err))
	}
	if len(answer.LaunchTemplateVersions) == 0 || answer.LaunchTemplateVersions[0].LaunchTemplateData == nil {
		return ec2types.LaunchTemplateVersion{}, fmt.Errorf("launch template %s: %w", s, cloud.ErrNotFound)
	}
	return answer.LaunchTemplateVersions[0], nil
}

func templateRecipe(version ec2types.LaunchTemplateVersion) recipe {
	data := version.LaunchTemplateData
	r := recipe{
		source:       source{TemplateID: aws.ToString(version.LaunchTemplateId), Version: strconv.FormatInt(aws.ToInt64(version.VersionNumber), 10)},
		instanceType: string(data.InstanceType),
		requirements: requirementsJSON(data.InstanceRequirements),
		imageID:      aws.ToString(data.ImageId),
		spot:         data.InstanceMarketOptions != nil && data.InstanceMarketOptions.MarketType == ec2types.MarketTypeSpot,
		volumes:      map[string]int64{},
		userData:     parseUserData(aws.ToString(data.UserData)),
	}
	if options := data.CpuOptions; options != nil {
		r.vCPUs = int64(aws.ToInt32(options.CoreCount)) * int64(aws.ToInt32(options.ThreadsPerCore))
	}
	for _, mapping := range data.BlockDeviceMappings {
		if mapping.Ebs != nil {
			r.volumes[aws.ToString(mapping.DeviceName)] = int64(aws.ToInt32(mapping.Ebs.VolumeSize))
		}
	}
	for _, nic := range data.NetworkInterfaces {
		if strings.HasPrefix(aws.ToString(nic.InterfaceType), "efa") {
			r.efas++
		}
	}
	return r
}
