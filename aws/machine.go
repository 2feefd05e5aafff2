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

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	ebsZoneLabel = "topology.ebs.csi.aws.com/zone"
	zoneIDLabel  = "topology.k8s.aws/zone-id"
)

// Machine describes the smallest node that the group may launch.
func (c *Cloud) Machine(ctx context.Context, g cloud.Group) (cloud.MachineSpec, error) {
	asg, err := c.lookUp(ctx, g)
	if err != nil {
		return cloud.MachineSpec{}, err
	}
	if len(asg.AvailabilityZones) == 0 {
		return cloud.MachineSpec{}, fmt.Errorf("group %q has no availability zone: give it a subnet or a zone", g.ID)
	}

	// common collects what holds for any of the group's instance types.
	common := cloud.MachineSpec{Region: c.region, Zones: zonesOf(asg), ZoneLabels: []string{ebsZoneLabel}}
	tags, plan := tagsOf(asg), planOf(asg)
	nodegroup, err := c.nodegroup(ctx, &common, tags)
	if err != nil {
		return cloud.MachineSpec{}, err
	}
	offers, err := c.catalog.offers(ctx, &common, g, plan, nodegroup)
	var m cloud.MachineSpec
	if err == nil {
		m = smallestOf(offers, common, plan)
	} else {
		m = withoutEC2(common, asg, nodegroup)
	}
	if len(asg.AvailabilityZoneIds) == 1 {
		m.Labels[zoneIDLabel] = asg.AvailabilityZoneIds[0]
	}
	declareTags(&m, tags)
	declareNodegroup(&m, nodegroup)

	if nodegroup.NodegroupName != nil || errors.Is(err, cloud.ErrForbidden) {
		m.Expires = c.turns.next(g.ID)
	} else if plan.followsAlias() {
		m.Expires = c.catalog.aliases.expiry()
	}
	if err != nil {
		return cloud.MachineSpec{}, &cloud.PartialMachineError{Machine: m, Err: err}
	}
	return m, nil
}

func smallestOf(offers []offer, common cloud.MachineSpec, plan launchPlan) cloud.MachineSpec {
	// Of types with the same CPUs and memory, the plainest goes first.
	slices.SortStableFunc(offers, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.accelerators(), b.accelerators()), cmp.Compare(a.eniPods(), b.eniPods()))
	})
	machines := make([]cloud.MachineSpec, len(offers))
	for i, o := range offers {
		m, size := o.unsized(common, plan), o.size()
		m.Capacity, m.Allocatable, m.MinAllocatable = size.capacity, size.allocatable, size.floor
		machines[i] = m
	}
	return cloud.Smallest(machines)
}

// unsized completes m for this kind of instance, but for its resources.
func (o offer) unsized(m cloud.MachineSpec, plan launchPlan) cloud.MachineSpec {
	m.LaunchConfig = plan.launchConfig(o.recipe.source)
	m.Type, m.Arch, m.OS, m.Labels = string(o.info.InstanceType), o.arch(), "linux", map[string]string{}
	m.Spot = plan.spot || o.recipe.spot || o.nodegroup.CapacityType == ekstypes.CapacityTypesSpot
	if o.family() == windows {
		m.OS = "windows"
		if build, known := o.windowsBuild(); known {
			m.Labels[corev1.LabelWindowsBuild] = build
		}
	}
	return m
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
