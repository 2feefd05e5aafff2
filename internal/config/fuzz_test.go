package config_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/gce"
	"github.com/nodeweir/nodeweir/internal/app/clouds"
	"github.com/nodeweir/nodeweir/internal/config"
)

func FuzzParse(f *testing.F) {
	f.Add(everyKey(f))
	f.Add(header + "pools: [&a {match: a, maxNodeAge: off, consolidateAfter: 10m}, {<<: *a, min: 1, consolidateAfter: off}]")
	f.Fuzz(func(t *testing.T, text string) {
		cfg, err := fileSource("c.yaml").Parse([]byte(text))
		checkOutcome(t, cfg, err)
	})
}

func FuzzFlags(f *testing.F) {
	f.Add("1:4:workers", "asg:tag=a,b=c")
	f.Add("0:2:"+compute+"zones/us-east1-b/instanceGroups/gpu", "mig:namePrefix=w-,min=0,max=3")
	f.Fuzz(func(t *testing.T, nodes, discovery string) {
		cfg, err := config.Source{Clouds: clouds.Schemas(), Nodes: []string{nodes}, Discovery: []string{discovery}}.Load()
		checkOutcome(t, cfg, err)
	})
}

// checkOutcome checks that any input gives either problems that each have a cause, or a
// config that the rest of nodeweir can rely on.
func checkOutcome(t *testing.T, cfg config.Config, err error) {
	t.Helper()
	if err != nil {
		problems, _ := errors.AsType[config.ProblemsError](err)
		if len(problems) == 0 || problems[0].Source == "" || problems[0].Cause == "" {
			t.Fatalf("unexplained error: %#v", err)
		}
		return
	}
	if len(cfg.Clouds) == 0 || cfg.Guard.Mode == "" || cfg.Guard.MaxHold <= 0 {
		t.Fatalf("incomplete: %+v", cfg)
	}
	for _, c := range cfg.Clouds {
		if !selectsByName(c) {
			t.Fatalf("would select every group, or none: %+v", c)
		}
	}
	for _, rule := range cfg.Pools {
		if rule.Match == "" || rule.Min != nil && (*rule.Min < 0 || rule.Max != nil && *rule.Min > *rule.Max) || rule.TargetUtilization > 1 {
			t.Fatalf("invalid rule: %+v", rule)
		}
		windows := rule.Removals.Windows
		for _, schedule := range rule.Schedules {
			windows = append(windows, schedule.Window)
		}
		for _, w := range windows {
			if w.Start == nil || w.Start.Location == nil || w.Duration <= 0 {
				t.Fatalf("invalid window: %+v", w)
			}
		}
	}
}

func selectsByName(c config.Cloud) bool {
	var selectors []string
	switch c := c.(type) {
	case *aws.Config:
		selectors = c.Names
		for key := range c.Tags {
			selectors = append(selectors, key)
		}
	case *gce.Config:
		selectors = slices.Concat(c.Names, c.NamePrefixes)
	}
	return len(selectors) > 0 && !slices.Contains(selectors, "")
}
