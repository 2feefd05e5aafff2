package replay

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv/chart"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/replica"
)

// subject is an installation that a day is played against.
type subject interface {
	// cloud is where its instances run.
	cloud() sim.Cloud
	// start runs it until kill, with its files and logs in dir.
	start(ctx context.Context, plane *controlplane.ControlPlane, dir string) error
	// crashed returns an error if one of its programs has exited.
	crashed() error
	// verify returns an error if the day's figures should not be trusted.
	verify(ctx context.Context) error
	kill()
}

// subjects makes a subject by its name.
var subjects = map[string]func(*awssim.Cloud) subject{
	"autoscaler": func(aws *awssim.Cloud) subject {
		return &autoscalerSubject{aws: aws, flags: sharedFlags.With(standaloneFlags...)}
	},
	"karpenter": func(aws *awssim.Cloud) subject { return newKarpenter(aws) },
	"nodeweir": func(aws *awssim.Cloud) subject {
		return &autoscalerSubject{aws: aws, values: chart.Defaults, flags: sharedFlags, consolidateAfter: unneededTime.String()}
	},
	"nodeweir-default": func(aws *awssim.Cloud) subject {
		return &autoscalerSubject{aws: aws, values: chart.Defaults, flags: sharedFlags.With(eagerThreshold)}
	},
}

// sharedFlags are given to the autoscaler both alone and beside nodeweir. They
// let it remove nodes as soon, and as many at once, as Karpenter may.
var sharedFlags = chart.Flags{
	"--scale-down-unneeded-time=" + unneededTime.String(),
	"--unremovable-node-recheck-timeout=5s",
	"--scale-down-delay-after-add=0s",
	"--scale-down-delay-after-failure=0s",
	"--max-drain-parallelism=10",
	// These are Karpenter's defaults.
	"--kube-client-qps=200",
	"--kube-client-burst=300",
	"--v=2",
}

// eagerThreshold lets the autoscaler remove any node whose pods fit elsewhere. It is for
// the subjects in which nothing else does.
const eagerThreshold = "--scale-down-utilization-threshold=0.9"

// standaloneFlags are the best found for the autoscaler alone. Beside nodeweir, the chart decides these things.
var standaloneFlags = chart.Flags{
	eagerThreshold,
	"--expander=least-waste",
	"--balance-similar-node-groups=true",
	// With this, the autoscaler does not wait for a pending pod to age.
	"--bypassed-scheduler-names=default-scheduler",
}

// autoscalerSubject is the released autoscaler, with its built-in provider or, given values, with nodeweir.
type autoscalerSubject struct {
	aws    *awssim.Cloud
	values chart.Values
	flags  chart.Flags
	// consolidateAfter is set on all of nodeweir's pools, unless it is empty.
	consolidateAfter string
	replica          *replica.Replica
}

func (s *autoscalerSubject) cloud() sim.Cloud { return s.aws }

func (s *autoscalerSubject) start(ctx context.Context, plane *controlplane.ControlPlane, dir string) (err error) {
	if s.replica, err = replica.New(replica.Config{Cloud: s.aws, Kubeconfig: plane.Kubeconfig, Dir: dir, Values: s.values, Flags: s.flags}); err != nil {
		return err
	}
	if server := s.replica.Nodeweir; server != nil {
		if server.Config, err = s.withPoolRules(server.Config); err != nil {
			return err
		}
	}
	if err := s.replica.StartNodeweir(ctx); err != nil {
		return err
	}
	return s.replica.StartAutoscaler(ctx)
}

func (s *autoscalerSubject) crashed() error { return s.replica.Crashed() }

func (s *autoscalerSubject) verify(ctx context.Context) error {
	return s.replica.CheckGuardWasCalled(ctx)
}

func (s *autoscalerSubject) kill() {
	if s.replica != nil {
		s.replica.Kill()
	}
}

// poolRule is an entry of `pools` in nodeweir's config.
type poolRule struct {
	Match            string  `json:"match"`
	HourlyPrice      float64 `json:"hourlyPrice"`
	ConsolidateAfter string  `json:"consolidateAfter,omitempty"`
}

// withPoolRules adds each pool's price and consolidateAfter to the chart's config for nodeweir.
func (s *autoscalerSubject) withPoolRules(config string) (string, error) {
	var file map[string]any
	if err := yaml.Unmarshal([]byte(config), &file); err != nil {
		return "", fmt.Errorf("reading the chart's config: %w", err)
	}
	rules, _ := file["pools"].([]any) // The chart may render none.
	for _, pool := range slices.Sorted(maps.Keys(poolTypes)) {
		rules = append(rules, poolRule{Match: pool, HourlyPrice: poolTypes[pool].hourlyPrice, ConsolidateAfter: s.consolidateAfter})
	}
	file["pools"] = rules
	text, err := yaml.Marshal(file)
	return string(text), err
}
