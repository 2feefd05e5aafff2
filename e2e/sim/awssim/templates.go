package awssim

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

const (
	rootDevice = "/dev/xvda"
	// defaultVersion is every launch template's $Default.
	defaultVersion = 1
)

// Template refers to a version of a group's launch template.
func Template(group, version string) *astypes.LaunchTemplateSpecification {
	return &astypes.LaunchTemplateSpecification{LaunchTemplateId: aws.String("lt-" + group), LaunchTemplateName: &group, Version: &version}
}

// UserData encodes a script as a launch template stores it.
func UserData(script string) *string {
	return aws.String(base64.StdEncoding.EncodeToString([]byte(script)))
}

func typeFor(spec sim.Spec) string {
	return map[int]string{2: "m5.large", 4: "m5.xlarge", 8: "m5.2xlarge"}[spec.CPUs]
}

func (c *Cloud) templateData(spec sim.Spec, version int) ec2types.ResponseLaunchTemplateData {
	data := ec2types.ResponseLaunchTemplateData{InstanceType: ec2types.InstanceType(typeFor(spec)), ImageId: aws.String("ami-" + spec.Name)}
	if spec.Spot && !spec.Managed {
		data.InstanceMarketOptions = &ec2types.LaunchTemplateInstanceMarketOptions{MarketType: ec2types.MarketTypeSpot}
	}
	if edit := c.setup(spec.Name).Template; edit != nil {
		edit(version, &data)
	}
	return data
}

func (c *Cloud) describeTemplateVersions(q query) (any, *apiError) {
	groups, apiErr := c.templatesAskedFor(q)
	if apiErr != nil {
		return nil, apiErr
	}
	var versions []ec2types.LaunchTemplateVersion
	for _, group := range groups {
		var numbers []int
		for _, asked := range q.list("LaunchTemplateVersion") {
			number, _ := strconv.Atoi(strings.NewReplacer("$Latest", strconv.Itoa(group.Version), "$Default", strconv.Itoa(defaultVersion)).Replace(asked))
			if number < 1 || number > group.Version {
				return nil, badRequest("InvalidLaunchTemplateId.VersionNotFound", "Could not find launch template version %s", asked)
			}
			numbers = append(numbers, number)
		}
		for _, number := range slices.Compact(numbers) {
			data := c.templateData(group.Spec, number)
			if q.Get("ResolveAlias") == "true" && strings.HasPrefix(aws.ToString(data.ImageId), "resolve:ssm:") {
				data.ImageId = aws.String("ami-" + group.Spec.Name)
			}
			versions = append(versions, ec2types.LaunchTemplateVersion{
				LaunchTemplateId:   aws.String("lt-" + group.Spec.Name),
				LaunchTemplateName: &group.Spec.Name,
				VersionNumber:      aws.Int64(int64(number)),
				DefaultVersion:     aws.Bool(number == defaultVersion),
				LaunchTemplateData: &data,
			})
		}
	}
	versions, next, apiErr := page(c, q, paging{"MaxResults", 200, 200}, versions)
	return struct {
		LaunchTemplateVersionSet []ec2types.LaunchTemplateVersion
		NextToken                *string
	}{versions, next}, apiErr
}

// templatesAskedFor returns the groups whose templates a request names.
func (c *Cloud) templatesAskedFor(q query) ([]sim.Group, *apiError) {
	id, name := q.Get("LaunchTemplateId"), q.Get("LaunchTemplateName")
	switch {
	case id != "" && name != "":
		return nil, badRequest("InvalidParameterCombination", "Specify the launch template's ID or its name, not both.")
	case id != "" || name != "":
		if group := c.fleet.Group(name + strings.TrimPrefix(id, "lt-")); group.Spec.Name != "" {
			return []sim.Group{group}, nil
		}
		return nil, badRequest("InvalidLaunchTemplateId.NotFound", "The specified launch template, %s, does not exist.", id+name)
	case slices.ContainsFunc(q.list("LaunchTemplateVersion"), func(version string) bool { return !strings.HasPrefix(version, "$") }):
		return nil, badRequest("MissingParameter", "Without a launch template, only $Latest and $Default may be asked for.")
	}
	return c.fleet.Groups(), nil
}

func (c *Cloud) describeLaunchConfigurations(q query) (any, *apiError) {
	names := q.list("LaunchConfigurationNames.member")
	if len(names) > 50 {
		return nil, badRequest("ValidationError", "The number of launch configuration names that may be passed in is limited to 50")
	}
	var configurations []astypes.LaunchConfiguration
	for _, group := range c.fleet.Groups() {
		if len(names) == 0 || slices.Contains(names, group.Spec.Name) {
			configurations = append(configurations, c.launchConfiguration(group))
		}
	}
	configurations, next, apiErr := page(c, q, paging{"MaxRecords", 50, 100}, configurations)
	return struct {
		LaunchConfigurations []astypes.LaunchConfiguration
		NextToken            *string
	}{configurations, next}, apiErr
}

func (c *Cloud) launchConfiguration(group sim.Group) astypes.LaunchConfiguration {
	data := c.templateData(group.Spec, group.Version)
	configuration := astypes.LaunchConfiguration{
		LaunchConfigurationName: &group.Spec.Name,
		InstanceType:            aws.String(string(data.InstanceType)),
		ImageId:                 data.ImageId,
		UserData:                data.UserData,
	}
	if data.InstanceMarketOptions != nil {
		configuration.SpotPrice = aws.String("0.05")
	}
	for _, mapping := range data.BlockDeviceMappings {
		configuration.BlockDeviceMappings = append(configuration.BlockDeviceMappings,
			astypes.BlockDeviceMapping{DeviceName: mapping.DeviceName, Ebs: &astypes.Ebs{VolumeSize: mapping.Ebs.VolumeSize}})
	}
	return configuration
}

// describeImages gives each group an image of its own: EKS's if it is managed,
// else one that says nothing about its kubelet.
func (c *Cloud) describeImages(q query) (any, *apiError) {
	var images []ec2types.Image
	for _, id := range q.list("ImageId") {
		spec := c.fleet.Group(strings.TrimPrefix(id, "ami-")).Spec
		if spec.Name == "" {
			return nil, badRequest("InvalidAMIID.NotFound", "The image id '[%s]' does not exist", id)
		}
		image := ec2types.Image{
			ImageId:             &id,
			Name:                aws.String("custom-node"),
			Architecture:        ec2types.ArchitectureValuesX8664,
			RootDeviceName:      aws.String(rootDevice),
			BlockDeviceMappings: []ec2types.BlockDeviceMapping{{DeviceName: aws.String(rootDevice), Ebs: &ec2types.EbsBlockDevice{VolumeSize: aws.Int32(20)}}},
		}
		if spec.Managed {
			image.Name = aws.String("amazon-eks-node-al2023-x86_64-standard")
		}
		if edit := c.setup(spec.Name).Image; edit != nil {
			edit(&image)
		}
		images = append(images, image)
	}
	return struct{ ImagesSet []ec2types.Image }{images}, nil
}
