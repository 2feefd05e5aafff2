// Package report builds nodeweir's status, publishes it, reads it back and prints
// it as a table. The status is published in a ConfigMap, so that commands need
// only Kubernetes permissions, and no port-forward or cloud credentials.
package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/disruption"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
	"github.com/nodeweir/nodeweir/provider/template"
)

// DescribePools returns the status of a snapshot's pools.
func DescribePools(snapshot *pool.Snapshot, templates *template.Store) status.Status {
	s := status.Status{
		Time:       time.Now(),
		Pools:      make([]status.Pool, 0, len(snapshot.All())),
		Conditions: status.Conditions{Faults: slices.Clone(snapshot.Faults()), Warnings: slices.Clone(snapshot.Warnings())},
	}
	poolsAndNodes := templates.PoolsAndNodes(s.Time)
	bootTimes := poolsAndNodes.BootTimes()
	for _, p := range snapshot.All() {
		described := describePool(p, poolsAndNodes.MembersOf(p.ID), templates)
		described.BootTime.Duration = bootTimes[p.ID]
		s.Pools = append(s.Pools, described)
	}
	return s
}

func describePool(p *pool.Pool, members []*lifecycle.Member, templates *template.Store) status.Pool {
	described := status.Pool{
		ID: p.ID, Name: p.Name, Min: p.Min, Max: p.Max, Target: p.Target,
		Instances: describeInstances(p, members),
		// The lists are copied because callers append to them, and a snapshot is shared.
		Conditions:     status.Conditions{Refusal: p.Refusal, Faults: slices.Clone(p.Faults), Warnings: slices.Clone(p.Warnings)},
		FailingSince:   p.FailingSince,
		CanChooseZones: p.CanChooseZones,
		// FailedAt advances with every read of a failing pool. It is truncated so that each read does not rewrite the ConfigMap.
		FailedAt:     p.FailedAt.Truncate(time.Minute),
		Price:        describePrice(p),
		WarmUp:       metav1.Duration{Duration: lifecycle.WarmUp(p)},
		RaisesMin:    p.Settings.TargetUtilization > 0 || len(p.Settings.Schedules) > 0 || p.Settings.Disrupts(),
		DrainsNodes:  p.Settings.Disrupts(),
		Consolidates: p.Settings.ConsolidateAfter > 0,
		Options:      describeOptions(p.Options()),
	}
	described.ConsolidateAfter.Duration, described.TargetUtilization = p.Settings.ConsolidateAfter, p.Settings.TargetUtilization
	if warning := templates.Warning(p); !warning.IsZero() {
		described.Warnings = append(described.Warnings, warning)
	}
	if p.MachineSpec == nil {
		return described
	}
	described.CapacityType = capacityType(price.SpotShare(p))
	described.Type, described.Zones, described.Spot = p.MachineSpec.Type, p.MachineSpec.Zones, p.MachineSpec.Spot
	if node, err := templates.Template(p); err != nil {
		described.Faults = append(described.Faults, condition.New(condition.TemplateFailed, "no template: "+err.Error(),
			"check the group's launch template or instance template, and the pool's template in the config"))
	} else {
		described.Template, described.TemplateSource, described.TemplateValues = node, templates.TemplateSource(p), templates.Sources(p, node)
	}
	return described
}

func describePrice(p *pool.Pool) *status.Price {
	if p.MachineSpec == nil && p.Settings.HourlyPrice == nil {
		return nil
	}
	exact := price.Of(p, cmp.Or(p.MachineSpec, &cloud.MachineSpec{}).Capacity)
	return &status.Price{Hourly: math.Round(exact.Hourly*1e6) / 1e6, Estimated: exact.Estimated, Error: math.Round(exact.Error*100) / 100}
}

func capacityType(spotShare float64) string {
	switch spotShare {
	case 0:
		return "on-demand"
	case 1:
		return "spot"
	}
	return "mixed"
}

func describeInstances(p *pool.Pool, members []*lifecycle.Member) []status.Instance {
	byID := make(map[string]*lifecycle.Member, len(members))
	for _, m := range members {
		byID[m.ID] = m
	}
	instances := make([]status.Instance, 0, len(p.Instances))
	for _, i := range p.Instances {
		instance := status.Instance{ID: i.ID, State: string(i.State), Zone: i.Zone, Type: i.Type}
		// Fractions of a second do not compress, and the status must fit in a ConfigMap.
		instance.Created = i.Created.Truncate(time.Second)
		if m := byID[i.ID]; m != nil {
			instance.Phase, instance.StuckTaints = string(m.Phase), m.StuckTaints
		}
		instance.Outdated = p.MachineSpec != nil && i.LaunchConfig != p.MachineSpec.LaunchConfig
		if i.LaunchError != nil {
			instance.LaunchError = i.LaunchError.Code + ": " + i.LaunchError.Message
		}
		instances = append(instances, instance)
	}
	return instances
}

// describeOptions lists the options that are set, under their names in the config.
func describeOptions(o config.AutoscalingOptions) map[string]string {
	options := map[string]string{}
	addOption(options, status.ScaleDownUtilizationThreshold, o.ScaleDownUtilizationThreshold)
	addOption(options, status.ScaleDownGPUUtilizationThreshold, o.ScaleDownGPUUtilizationThreshold)
	addOption(options, status.ScaleDownUnneededTime, o.ScaleDownUnneededTime)
	addOption(options, status.ScaleDownUnreadyTime, o.ScaleDownUnreadyTime)
	addOption(options, "maxNodeProvisionTime", o.MaxNodeProvisionTime)
	addOption(options, status.ZeroOrMaxNodeScaling, o.ZeroOrMaxNodeScaling)
	addOption(options, status.IgnoreDaemonSetsUtilization, o.IgnoreDaemonSetsUtilization)
	return options
}

func addOption[T comparable](options map[string]string, name string, value *T) {
	if value != nil {
		options[name] = fmt.Sprint(*value)
	}
}

// AddPolicy adds the reports on a pool's policy to its status, with their warnings.
func AddPolicy(p *status.Pool, minimums policy.Report, rotations disruption.Report) {
	p.Policy = &status.Policy{
		Minimum: minimums.Minimum.Nodes, SetBy: minimums.Minimum.SetBy, Unmet: minimums.Unmet, RemovalsBlocked: minimums.RemovalsBlocked,
		NextExpiry: status.Expiry(rotations.NextExpiry), Rotation: rotations.Activity,
		MinimumUntil: minimums.MinimumUntil, NextSchedule: status.Opening(minimums.NextSchedule), RemovalsBlockedUntil: minimums.RemovalsBlockedUntil,
	}
	p.Warnings = slices.Concat(p.Warnings, minimums.Warnings, rotations.Warnings)
}

// DescribeGuard returns the status of the guard.
func DescribeGuard(r guard.Report) status.Guard {
	g := status.Guard{
		Mode: string(r.Mode), Prefer: string(r.Prefer), Paused: r.Paused, Stale: r.Stale,
		Conditions: status.Conditions{Warnings: r.Warnings}, LastVerdict: r.LastVerdict, Gained: r.Gained,
	}
	for _, h := range r.Holds {
		g.Holds = append(g.Holds, status.PodHold{
			Namespace: h.Namespace, Name: h.Name, UID: h.UID, Reason: string(h.Reason), Message: h.Message, Instance: h.Instance, At: h.At, Until: h.Until,
		})
	}
	return g
}
