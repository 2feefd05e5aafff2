package compare

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

func cases(count int) []Case {
	all := make([]Case, count)
	for i := range all {
		all[i] = Generate(int64(i + 1))
	}
	return all
}

func TestASeedFixesItsCase(t *testing.T) {
	if !reflect.DeepEqual(cases(100), cases(100)) {
		t.Error("the same seeds gave other cases")
	}
}

func TestEveryFaultIsCommon(t *testing.T) {
	const sample, atLeast = 2000, 20
	var descriptions []string
	for _, c := range cases(sample) {
		descriptions = append(descriptions, c.String())
	}
	for _, fault := range []string{
		"an undeclared taint that lifts", "a declared taint that lifts", "taint that never lifts",
		"an undeclared label that comes", "a declared label that comes", "label that never comes",
		"an undeclared device that comes", "a declared device that comes", "device that never comes",
		"in the main pool only", "gain the label", "gain the taint node.kubernetes.io/disk-pressure", "now offer 0 devices",
		"runs everywhere", "870m is added", "a second scheduler profile", "EKS managed",
		"the group replaces them", "the group shrinks", "scaled to 0", "sells out", "has capacity again",
		"writes get a 500", "connection is reset", "reads are throttled", "writes are throttled for",
		"the autoscaler restarts", "nodeweir restarts", "and nodeweir restart", "the standby takes over", "only observes",
	} {
		count := 0
		for _, description := range descriptions {
			if strings.Contains(description, fault) {
				count++
			}
		}
		if count < atLeast {
			t.Errorf("%q is in %d of %d cases", fault, count, sample)
		}
	}
}

func TestCasesAreFair(t *testing.T) {
	for _, c := range cases(2000) {
		fail := func(why string) { t.Fatalf("seed %d: %s:\n%s", c.Seed, why, c) }
		if c.Duration > 7*time.Minute {
			fail("too long")
		}
		for _, team := range c.Teams {
			if c.UnneededTime != 0 && team.Delay != kubelet.Forever && team.Delay+2*scanInterval > c.UnneededTime {
				fail("nodes may be removed as they start")
			}
		}
		var previous, readsFailUntil time.Duration
		for _, step := range c.Steps {
			if step.At < previous || step.At >= c.Duration {
				fail("a step is out of order")
			}
			previous = step.At
			switch action := step.Action.(type) {
			case scale:
				if c.Duration-step.At-action.team.startup()-scanInterval <= maxNoise {
					fail("a pod that never runs would pass for noise")
				}
			case cloudError:
				if !action.writes {
					readsFailUntil = step.At + action.lasts
				}
			case restart, promoteStandby:
				if step.At <= readsFailUntil {
					fail("the built-in provider would exit")
				}
			}
		}
	}
}

func TestPodsPerNodeDoNotDependOnTheTemplate(t *testing.T) {
	daemonSet := resource.MustParse(daemonSetCPU)
	for pods, cpu := range podCPU {
		request := resource.MustParse(cpu)
		// The nominal size, and the real one less the agent and a second small DaemonSet.
		for _, room := range []int64{2000, 1930 - 2*daemonSet.MilliValue()} {
			if got := room / request.MilliValue(); got != int64(pods) {
				t.Errorf("%d pods of %s fit in %dm, want %d", got, cpu, room, pods)
			}
		}
	}
}
