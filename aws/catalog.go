package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// catalog reads and caches launch specs, images and instance types. They almost never
// change, so describing a group's nodes a second time costs no calls.
type catalog struct {
	ec2             *ec2.Client
	autoscaling     *autoscaling.Client
	optionalActions *optionalActions

	launchSpecs cache[launchRef, launchSpec]
	images      cache[string, ec2types.Image]
	types       cache[string, ec2types.InstanceTypeInfo]
	matches     cache[string, []string]
	aliases     aliasResolver
}

// typesPerCall is DescribeInstanceTypes' largest page.
const typesPerCall = 100

// instanceTypes describes those of the named types that the region offers.
func (c *catalog) instanceTypes(ctx context.Context, names []string) ([]ec2types.InstanceTypeInfo, error) {
	unknown := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, known := c.types.load(name)
		return known
	})
	for batch := range slices.Chunk(unknown, typesPerCall) {
		// This uses a filter, because DescribeInstanceTypes fails as a whole if its
		// InstanceTypes parameter names one type that the region lacks.
		pages := ec2.NewDescribeInstanceTypesPaginator(c.ec2, &ec2.DescribeInstanceTypesInput{
			Filters:    []ec2types.Filter{{Name: aws.String("instance-type"), Values: batch}},
			MaxResults: aws.Int32(typesPerCall),
		})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, readError("ec2:DescribeInstanceTypes", err)
			}
			for _, info := range page.InstanceTypes {
				if info.VCpuInfo != nil && info.MemoryInfo != nil {
					c.types.store(string(info.InstanceType), info)
				}
			}
		}
	}

	var infos []ec2types.InstanceTypeInfo
	for _, name := range names {
		if info, known := c.types.load(name); known {
			infos = append(infos, info)
		}
	}
	return infos, nil
}

// requirementsJSON encodes instance requirements. The SDK has three types for
// them with the same fields, and JSON converts between those without a list of
// fields that would fall behind the API.
func requirementsJSON[T astypes.InstanceRequirements | ec2types.InstanceRequirements](requirements *T) string {
	if requirements == nil {
		return ""
	}
	encoded, _ := json.Marshal(requirements) // Plain data always encodes.
	return string(encoded)
}

// matchingTypes names the instance types of one architecture that meet the requirements.
func (c *catalog) matchingTypes(ctx context.Context, requirements string, arch ec2types.ArchitectureType) ([]string, error) {
	key := string(arch) + requirements
	if names, known := c.matches.load(key); known {
		return names, nil
	}
	query := ec2.GetInstanceTypesFromInstanceRequirementsInput{
		ArchitectureTypes:   []ec2types.ArchitectureType{arch},
		VirtualizationTypes: []ec2types.VirtualizationType{ec2types.VirtualizationTypeHvm},
	}
	if err := json.Unmarshal([]byte(requirements), &query.InstanceRequirements); err != nil {
		return nil, fmt.Errorf("convert instance requirements: %w", err)
	}

	var names []string
	for pages := ec2.NewGetInstanceTypesFromInstanceRequirementsPaginator(c.ec2, &query); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, readError("ec2:GetInstanceTypesFromInstanceRequirements", err)
		}
		for _, match := range page.InstanceTypes {
			names = append(names, aws.ToString(match.InstanceType))
		}
	}
	if len(names) > 0 {
		c.matches.store(key, names)
	}
	return names, nil
}

// image describes an AMI. If the account cannot see the AMI, it returns an empty image and
// adds a warning to spec, since the group may be able to launch all the same.
func (c *catalog) image(ctx context.Context, spec *cloud.MachineSpec, id string) (ec2types.Image, error) {
	if !strings.HasPrefix(id, "ami-") {
		// The ID is the path of an SSM parameter, which shows the family and architecture as an image's name does.
		return ec2types.Image{Name: &id}, nil
	}
	if image, known := c.images.load(id); known {
		return image, nil
	}

	var found []ec2types.Image
	permitted, err := c.optionalActions.try(describeImages, anyResource, func() error {
		response, err := c.ec2.DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{id}})
		if err == nil {
			found = response.Images
		}
		return err
	})
	switch {
	case !permitted:
		describeImages.warn(spec)
	case err != nil && !errors.Is(err, cloud.ErrNotFound) && !errors.Is(err, cloud.ErrRejected):
		return ec2types.Image{}, err
	case len(found) == 0:
		spec.WarnTemplate(fmt.Sprintf("image %s is not visible to this account, so launches may fail", id),
			"share the image with this account, or give the group a current image")
	default:
		c.images.store(id, found[0])
		return found[0], nil
	}
	return ec2types.Image{}, nil
}
