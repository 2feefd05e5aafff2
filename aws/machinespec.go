package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/aws/userdata"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	ebsZoneLabel = "topology.ebs.csi.aws.com/zone"
	zoneIDLabel  = "topology.k8s.aws/zone-id"
)

// MachineSpec describes a node that has the least of each resource, among those that the group may launch.
func (c *Cloud) MachineSpec(ctx context.Context, g cloud.Group) (cloud.MachineSpec, error) {
	asg, err := c.lookUp(ctx, g)
	if err != nil {
		return cloud.MachineSpec{}, err
	}
	if len(asg.AvailabilityZones) == 0 {
		return cloud.MachineSpec{}, fmt.Errorf("group %q has no availability zone: give it a subnet or a zone", g.ID)
	}

	// common collects what is true of all the group's instance types.
	common := cloud.MachineSpec{Region: c.region, Zones: zonesOf(asg), ZoneLabels: []string{ebsZoneLabel}}
	tags, settings := tagsOf(asg), launchSettingsOf(asg)
	nodegroup, retryAt, err := c.nodegroup(ctx, &common, tags)
	if err != nil {
		return cloud.MachineSpec{}, err
	}
	variants, err := c.catalog.variants(ctx, &common, g, settings, nodegroup)
	var spec cloud.MachineSpec
	if err == nil {
		common.Billing = billingOf(asg, settings, variants)
		spec = mixOf(variants, common, settings)
	} else {
		spec = partialMachineSpec(common, asg, nodegroup)
	}
	if len(asg.AvailabilityZoneIds) == 1 {
		spec.Labels[zoneIDLabel] = asg.AvailabilityZoneIds[0]
	}
	declareTags(&spec, tags)
	declareNodegroup(&spec, nodegroup)
	spec.ApplyGPUSharingLabels()
	declareResourceTags(&spec, "tag", tags)
	declareResourceTags(&spec, "node group tag", nodegroup.Tags)

	switch {
	case !retryAt.IsZero():
		spec.Expires = retryAt
	case nodegroup.NodegroupName != nil, errors.Is(err, cloud.ErrForbidden):
		spec.Expires = c.specRefreshes.next(g.ID)
	case settings.usesAlias():
		spec.Expires = c.catalog.aliases.expiry()
	}
	if err != nil {
		return cloud.MachineSpec{}, &cloud.PartialMachineSpecError{MachineSpec: spec, Err: err}
	}
	return spec, nil
}

func mixOf(variants []variant, common cloud.MachineSpec, settings launchSettings) cloud.MachineSpec {
	if !settings.prioritized {
		// Among types with the same CPUs and memory, the one with the fewest accelerators and
		// then the fewest pods counts as the smallest.
		slices.SortStableFunc(variants, func(a, b variant) int {
			return cmp.Or(cmp.Compare(a.acceleratorCount(), b.acceleratorCount()), cmp.Compare(a.eniPodLimit(), b.eniPodLimit()))
		})
	}
	specs := make([]cloud.MachineSpec, len(variants))
	for i, v := range variants {
		specs[i] = v.baseMachineSpec(common, settings)
		declareUserData(&specs[i], v.launchSpec.userData)
		v.setResources(&specs[i])
	}
	if settings.prioritized {
		return cloud.Mix(specs[0], specs)
	}
	return cloud.Mix(cloud.Smallest(specs), specs)
}

// baseMachineSpec fills in what kind of machine this variant is.
func (v variant) baseMachineSpec(spec cloud.MachineSpec, settings launchSettings) cloud.MachineSpec {
	spec.Warnings = slices.Clone(spec.Warnings)
	spec.LaunchConfig = settings.launchConfig(v.launchSpec.ref)
	spec.Type, spec.Arch, spec.OS, spec.Labels = string(v.typeInfo.InstanceType), v.arch(), "linux", map[string]string{}
	spec.Spot = settings.spot || v.launchSpec.spot || v.nodegroup.CapacityType == ekstypes.CapacityTypesSpot
	if v.family() == userdata.Windows {
		spec.OS = "windows"
		if build, known := v.windowsBuild(); known {
			spec.DeclareLabel("image", corev1.LabelWindowsBuild, build)
		}
	}
	return spec
}

// windowsBuilds are the values of the windows-build label, by the year in the image's name.
var windowsBuilds = map[string]string{"2019": "10.0.17763", "2022": "10.0.20348", "2025": "10.0.26100"}

func (v variant) windowsBuild() (build string, known bool) {
	// The Windows release comes before any date in the name, so the first year is the right one.
	for word := range strings.FieldsFuncSeq(v.imageName(), func(r rune) bool { return r == '_' || r == '-' }) {
		if build, known := windowsBuilds[word]; known {
			return build, true
		}
	}
	return "", false
}
