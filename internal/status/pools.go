package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Instance is one member of a pool, or a placeholder for one that is ordered.
type Instance struct {
	ID    string      `json:"id"`
	State cloud.State `json:"state"`
	// Phase is empty where no cluster was looked at.
	Phase       lifecycle.Phase `json:"phase,omitempty"`
	Zone        string          `json:"zone,omitempty"`
	Type        string          `json:"type,omitempty"`
	Created     time.Time       `json:"created,omitzero"`
	LaunchError string          `json:"launchError,omitempty"`
	// StuckTaints are those that kept its node from starting in time.
	StuckTaints []corev1.Taint `json:"stuckTaints,omitempty"`
	// Outdated reports that it is not known to be of the present launch configuration.
	Outdated bool `json:"outdated,omitempty"`
}

// Templates gives each pool's template, and says where it came from.
type Templates interface {
	Template(p *pool.Pool) (*corev1.Node, error)
	TemplateSource(p *pool.Pool) string
	Warning(p *pool.Pool) condition.Condition
	Observe(now time.Time) *lifecycle.Snapshot
}

// Describe is the status of a snapshot's pools.
func Describe(snapshot *pool.Snapshot, templates Templates) Status {
	s := Status{
		Time:     time.Now(),
		Pools:    make([]Pool, 0, len(snapshot.All())),
		Faults:   snapshot.Faults().Strings(),
		Warnings: snapshot.Warnings().Strings(),
	}
	nodes := templates.Observe(s.Time)
	for _, p := range snapshot.All() {
		s.Pools = append(s.Pools, describe(p, nodes.Of(p.ID), templates))
	}
	return s
}

func describe(p *pool.Pool, members []*lifecycle.Member, templates Templates) Pool {
	described := Pool{
		ID: p.ID, Name: p.Name, Min: p.Min, Max: p.Max, Target: p.Target,
		Instances: make([]Instance, 0, len(p.Instances)),
		Refusal:   p.Refusal.String(), Faults: p.Faults.Strings(), Warnings: p.Warnings.Strings(), FailingSince: p.FailingSince,
		WarmUp:    metav1.Duration{Duration: lifecycle.WarmUp(p)},
		RaisesMin: p.Settings.TargetUtilization > 0 || len(p.Settings.Schedules) > 0 || p.Settings.MaxNodeAge > 0,
		Options:   describeOptions(p.Options()),
	}
	if warning := templates.Warning(p); !warning.IsZero() {
		described.Warnings = append(slices.Clip(described.Warnings), warning.String())
	}
	byID := make(map[string]*lifecycle.Member, len(members))
	for _, m := range members {
		byID[m.ID] = m
	}
	for _, i := range p.Instances {
		instance := Instance{ID: i.ID, State: i.State, Zone: i.Zone, Type: i.Type, Created: i.Created}
		if m := byID[i.ID]; m != nil {
			instance.Phase, instance.StuckTaints = m.Phase, m.StuckTaints
		}
		instance.Outdated = p.Machine != nil && i.LaunchConfig != p.Machine.LaunchConfig
		if i.LaunchError != nil {
			instance.LaunchError = i.LaunchError.Code + ": " + i.LaunchError.Message
		}
		described.Instances = append(described.Instances, instance)
	}
	if p.Machine == nil {
		return described
	}
	described.Type, described.Zones, described.Spot = p.Machine.Type, p.Machine.Zones, p.Machine.Spot
	if node, err := templates.Template(p); err != nil {
		described.Faults = append(described.Faults, "no template: "+err.Error())
	} else {
		described.Template, described.TemplateSource = node, templates.TemplateSource(p)
	}
	return described
}

// Find returns the pool with the given ID, or the only one with that name.
func (s Status) Find(name string) (Pool, error) {
	name = strings.TrimSpace(name)
	var named []Pool
	var ids, similar []string
	for _, p := range s.Pools {
		switch {
		case p.ID == name:
			return p, nil
		case p.Name == name:
			named, ids = append(named, p), append(ids, p.ID)
		case strings.Contains(strings.ToLower(p.Name), strings.ToLower(name)):
			similar = append(similar, p.Name)
		}
	}
	const mostSuggestions = 5
	switch {
	case len(named) == 1:
		return named[0], nil
	case len(named) > 1:
		return Pool{}, fmt.Errorf("several pools are named %q, so give the ID of one: %s", name, strings.Join(ids, ", "))
	case len(similar) > 0:
		return Pool{}, fmt.Errorf("no pool is named %q: did you mean %s?", name, strings.Join(similar[:min(len(similar), mostSuggestions)], " or "))
	}
	return Pool{}, fmt.Errorf("no pool is named %q: nodeweir pools lists them", name)
}
