package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	ebsZoneLabel = "topology.ebs.csi.aws.com/zone"
	zoneIDLabel  = "topology.k8s.aws/zone-id"
)

// Machine describes the smallest node that the group may launch.
func (c *Cloud) Machine(ctx context.Context, g cloud.Group) (cloud.Machine, error) {
	asg, err := c.lastDescribed(ctx, g.ID)
	if err != nil {
		return cloud.Machine{}, err
	}
	if len(asg.AvailabilityZones) == 0 {
		return cloud.Machine{}, fmt.Errorf("group %q has no availability zone", g.ID)
	}
	m := cloud.Machine{Region: c.region, Zones: zonesOf(asg), ZoneLabels: []string{ebsZoneLabel}, Labels: map[string]string{}}
	if len(asg.AvailabilityZoneIds) == 1 {
		m.Labels[zoneIDLabel] = asg.AvailabilityZoneIds[0]
	}

	tags, plan := tagsOf(asg), planOf(asg)
	nodegroup, err := c.nodegroup(ctx, &m, tags)
	if err != nil {
		return cloud.Machine{}, err
	}
	offers, err := c.catalog.offers(ctx, &m, g.ID, plan, nodegroup)
	if err != nil {
		return cloud.Machine{}, err
	}

	describeSmallest(&m, plan, offers)
	declareTags(&m, tags)
	declareNodegroup(&m, nodegroup)
	return m, nil
}

func describeSmallest(m *cloud.Machine, plan launchPlan, offers []offer) {
	smallest := slices.MinFunc(offers, compareSize)
	m.LaunchConfig = plan.launchConfig(smallest.recipe.source)
	m.Type = string(smallest.info.InstanceType)
	m.Arch, m.OS = smallest.arch(), "linux"
	m.Spot = plan.spot || smallest.recipe.spot || smallest.nodegroup.CapacityType == ekstypes.CapacityTypesSpot
	if smallest.family() == windows {
		m.OS = "windows"
		if build, known := smallest.windowsBuild(); known {
			m.Labels[corev1.LabelWindowsBuild] = build
		}
	}

	size := smallest.size()
	for _, other := range offers {
		size.allowFor(other.size())
		m.Mixed = m.Mixed || other.info.InstanceType != smallest.info.InstanceType
		if other.arch() != m.Arch {
			m.Warnf("the group mixes architectures, and its template can only say %s", m.Arch)
		}
	}
	m.Capacity, m.Allocatable, m.Floor = size.capacity, size.allocatable, size.floor
}

func compareSize(a, b offer) int {
	return cmp.Or(
		cmp.Compare(a.vCPUs(), b.vCPUs()),
		cmp.Compare(a.nominalMemory(), b.nominalMemory()),
		cmp.Compare(a.accelerators(), b.accelerators()),
		cmp.Compare(a.eniPods(), b.eniPods()),
	)
}

// windowsBuilds are the values of the windows-build label, by the year in the image's name.
var windowsBuilds = map[string]string{"2019": "10.0.17763", "2022": "10.0.20348", "2025": "10.0.26100"}

func (o offer) windowsBuild() (build string, known bool) {
	// The release comes before any date in the name.
	for word := range strings.FieldsFuncSeq(o.imageName(), func(r rune) bool { return r == '_' || r == '-' }) {
		if build, known := windowsBuilds[word]; known {
			return build, true
		}
	}
	return "", false
}
