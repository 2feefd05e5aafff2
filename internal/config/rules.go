package config

import (
	"cmp"
	"maps"
	"path"
	"slices"
)

// GroupRef is what a rule can match a group by.
type GroupRef struct {
	ID, Name string
	// Alias is a second name, such as that of an EKS node group. It may be empty.
	Alias string
}

// PoolRules are the `pools` entries, in order.
type PoolRules []PoolRule

// PoolRule gives settings to the pools that it matches.
type PoolRule struct {
	// Match is a glob on a group's name or alias.
	Match string
	Pool

	off policyOff
	// selects replaces Match in a rule made from a flag, where a name is not a
	// glob and may be tied to one zone.
	selects func(GroupRef) bool
}

// FlagRule returns the rule for a pool flag. It gives the bounds to each group for which selects
// returns true. The pattern identifies the rule in messages.
func FlagRule(pattern string, bounds Pool, selects func(GroupRef) bool) PoolRule {
	return PoolRule{Match: pattern, Pool: bounds, selects: selects}
}

// For merges the rules that match the group. Later ones win.
func (r PoolRules) For(g GroupRef) Pool {
	var settings Pool
	for _, rule := range r {
		if rule.matches(g) {
			settings = rule.over(settings)
		}
	}
	return settings
}

// Unmatched returns the patterns that match none of the groups.
func (r PoolRules) Unmatched(groups []GroupRef) []string {
	var patterns []string
	for _, rule := range r {
		if !slices.ContainsFunc(groups, rule.matches) {
			patterns = append(patterns, rule.Match)
		}
	}
	return patterns
}

func (r PoolRule) matches(g GroupRef) bool {
	if r.selects != nil {
		return r.selects(g)
	}
	byName, _ := path.Match(r.Match, g.Name)
	byAlias, _ := path.Match(r.Match, g.Alias)
	return byName || byAlias && g.Alias != ""
}

func (r PoolRule) over(base Pool) Pool {
	return Pool{
		Min:    cmp.Or(r.Min, base.Min),
		Max:    cmp.Or(r.Max, base.Max),
		WarmUp: cmp.Or(r.WarmUp, base.WarmUp),
		Template: Template{
			Labels:      merged(base.Template.Labels, r.Template.Labels),
			Taints:      slices.Concat(base.Template.Taints, r.Template.Taints),
			Allocatable: merged(base.Template.Allocatable, r.Template.Allocatable),
		},
		HourlyPrice: cmp.Or(r.HourlyPrice, base.HourlyPrice),
		Autoscaler:  r.Autoscaler.Over(base.Autoscaler),
		Policy:      r.Policy.over(base.Policy, r.off),
	}
}

func merged[M ~map[K]V, K comparable, V any](base, over M) M {
	if len(base) == 0 {
		return over
	}
	sum := maps.Clone(base)
	maps.Copy(sum, over)
	return sum
}
