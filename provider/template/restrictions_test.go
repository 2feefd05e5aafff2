package template_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/template"
)

const warmUp = 5 * time.Minute

// newPlainFixture has a pool with no device, which the Store is already tracking.
func newPlainFixture(t *testing.T) *fixture {
	f := newFixture(t)
	f.pool.MachineSpec.Allocatable = ct.Resources("cpu", "2", "memory", "7800Mi", "pods", "110")
	f.after(0)
	return f
}

// replaceNodes replaces the pool's nodes with one that stays idle through its warm-up.
func (f *fixture) replaceNodes(adjust func(*corev1.Node, *cloud.Instance)) *corev1.Node {
	f.pool.Instances = nil
	f.add(1, true, adjust)
	f.after(time.Second)
	return f.after(warmUp)
}

func (f *fixture) trialDue() bool {
	_, due := f.store.OptimisticTemplate(f.pool)
	return due
}

func TestOneNodeIsEnoughToLearnFrom(t *testing.T) {
	f := newPlainFixture(t)
	f.add(1, false, func(node *corev1.Node, _ *cloud.Instance) {
		node.Labels["disk"], node.Spec.Taints = "nvme", []corev1.Taint{dedicated}
	})
	f.after(time.Second)
	f.edit(func(node *corev1.Node) {
		node.Labels["late"], node.Status.Allocatable[fpga] = "true", ct.Resources(fpga, "1")[fpga]
	})
	f.after(time.Minute)
	f.pool.Instances = nil
	node := f.after(30 * 24 * time.Hour)
	if node.Labels["disk"] != "nvme" || node.Labels["late"] != "true" || !cluster.HasResource(node, fpga) || !cluster.HasExactTaint(node, dedicated) {
		t.Errorf("got %v, %v, %v", node.Labels, node.Spec.Taints, node.Status.Allocatable)
	}
	if node.Labels[corev1.LabelHostname] != node.Name || f.store.Warning(f.pool).String() != "" {
		t.Errorf("hostname %q, warning %q", node.Labels[corev1.LabelHostname], f.store.Warning(f.pool).String())
	}
}

func TestAllButSizeIsLearnedFromAnyTypeOfAMixedPool(t *testing.T) {
	f := newPlainFixture(t)
	f.pool.MachineSpec.Mixed = true
	f.add(1, false, func(node *corev1.Node, _ *cloud.Instance) {
		node.Labels["disk"], node.Labels[corev1.LabelInstanceTypeStable] = "nvme", "large"
		node.Status.Allocatable[fpga] = ct.Resources(fpga, "1")[fpga]
	})
	if node := f.after(time.Second); node.Labels["disk"] != "nvme" || node.Labels[corev1.LabelInstanceTypeStable] != "small" || memoryOf(node) != "7800Mi" {
		t.Errorf("got %v, %v", node.Labels, node.Status.Allocatable)
	}

	agent := ct.Resources("cpu", "500m")
	if f.store.TemplateWithDaemonSetRoom(f.pool, agent) == nil {
		t.Error("no room is made for a DaemonSet that its node does not run")
	}
	f.Put(ct.OwnedBy(ct.DaemonSet("agent"), ct.On(f.pool.Instances[0].ID, ct.Pod("agent", "cpu", "500m"))))
	if f.after(time.Second); f.store.TemplateWithDaemonSetRoom(f.pool, agent) != nil {
		t.Error("room is still made for one that it runs")
	}

	f.pool.Instances, f.pool.MachineSpec.LaunchConfig = nil, "v2"
	if node := f.after(time.Second); !cluster.HasResource(node, fpga) {
		t.Errorf("its device is lost: %v", node.Status.Allocatable)
	}
}

func TestUndeclaredLabelsAreLearnedFromOutdatedNodes(t *testing.T) {
	for _, launchConfig := range []string{"v0", ""} {
		f := newPlainFixture(t)
		f.pool.MachineSpec.Taints = []corev1.Taint{dedicated}
		f.add(1, false, func(node *corev1.Node, instance *cloud.Instance) {
			node.Labels["disk"], node.Labels["tier"], instance.LaunchConfig = "nvme", "old", launchConfig
		})
		f.after(time.Hour)
		f.pool.Instances = nil
		node := f.after(time.Second)
		if node.Labels["disk"] != "nvme" || node.Labels["tier"] != "tagged" || !cluster.HasExactTaint(node, dedicated) || memoryOf(node) != "7800Mi" {
			t.Errorf("%q: got %v, %v, %v", launchConfig, node.Labels, node.Spec.Taints, node.Status.Allocatable)
		}
	}
}

func TestALabelThatGoesWhileStartingIsNotKept(t *testing.T) {
	f := newPlainFixture(t)
	f.add(1, false, func(node *corev1.Node, _ *cloud.Instance) { node.Labels["bootstrapping"] = "true" })
	f.after(time.Second)
	f.edit(func(node *corev1.Node) { delete(node.Labels, "bootstrapping") })
	f.after(time.Second)
	if node := f.after(warmUp); node.Labels["bootstrapping"] != "" {
		t.Errorf("got %v", node.Labels)
	}
}

func TestATaintThatEveryNodeGetsWhileStarting(t *testing.T) {
	f := newPlainFixture(t)
	for order, want := range []bool{false, true, true} {
		f.pool.Instances = nil
		f.add(1, true, func(node *corev1.Node, _ *cloud.Instance) {
			node.Spec.Taints = []corev1.Taint{{Key: "starting", Effect: corev1.TaintEffectNoSchedule}}
		})
		f.after(time.Second)
		f.edit(func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, dedicated) })
		f.after(time.Second)
		f.edit(func(node *corev1.Node) { node.Spec.Taints = node.Spec.Taints[1:] })
		f.after(time.Second)
		node := f.after(10 * time.Minute)
		if cluster.HasExactTaint(node, dedicated) != want || len(node.Spec.Taints) > 1 || (f.store.Warning(f.pool).String() != "") != want {
			t.Errorf("after %d orders: taints %v, warning %q", order+1, node.Spec.Taints, f.store.Warning(f.pool).String())
		}
	}
}

func TestANodeThatBreaksWhileStartingDoesNotHideAStartupTaint(t *testing.T) {
	f := newPlainFixture(t)
	starting := func(node *corev1.Node, _ *cloud.Instance) {
		node.Spec.Taints = []corev1.Taint{{Key: "starting", Effect: corev1.TaintEffectNoSchedule}}
	}
	f.add(1, true, starting)
	f.after(time.Second)
	f.edit(func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, dedicated) })
	f.after(time.Second)

	f.pool.Instances, f.stored = nil, f.store.Stored()
	f.add(1, true, starting)
	f.now = f.now.Add(10 * time.Second)
	f.restart()
	if got := f.store.PoolsAndNodes(f.now).MembersOf("p")[0].Phase; got != lifecycle.Starting {
		t.Errorf("after a restart the next node is %s, so no pod waits for it", got)
	}
}

func TestAnUndatedRestrictionThatWasDueForATrialIsNotApplied(t *testing.T) {
	f := newFixture(t)
	f.stored = []byte(`{"p":{"launchConfig":"v1","capacity":{"memory":"7660Mi"},"allocatable":{"memory":"6950Mi"},
		"restrictions":{"taints":[{"key":"interrupted","effect":"NoSchedule"}],"seen":"2026-12-01T00:00:00Z","lapsed":true}}}`)
	f.restart()
	if node := f.after(0); len(node.Spec.Taints) > 0 || memoryOf(node) != "6950Mi" || f.trialDue() {
		t.Errorf("taints %v, memory %s, trial due %t", node.Spec.Taints, memoryOf(node), f.trialDue())
	}
}

func TestNothingIsLearnedFromLaterLife(t *testing.T) {
	notice := corev1.Taint{Key: "example.com/interrupted", Effect: corev1.TaintEffectNoSchedule}
	for _, idle := range []bool{false, true} {
		for _, restarts := range []bool{false, true} {
			f := newPlainFixture(t)
			f.add(2, idle, func(node *corev1.Node, _ *cloud.Instance) { node.Labels["tier"] = "tagged" })
			f.after(time.Second)
			f.after(time.Hour)
			f.edit(func(node *corev1.Node) {
				node.Spec.Taints, node.Status.Allocatable[fpga] = []corev1.Taint{notice}, ct.Resources(fpga, "1")[fpga]
				node.Labels["debug"] = "true"
				delete(node.Labels, "tier")
			})
			if restarts {
				f.stored = f.store.Stored()
				f.restart()
			}
			f.after(time.Second)
			f.after(time.Hour)
			f.pool.Instances = nil
			if node := f.after(time.Second); len(node.Spec.Taints) > 0 || node.Labels["debug"] != "" || node.Labels["tier"] == "" || cluster.HasResource(node, fpga) {
				t.Errorf("idle %t, restart %t: got %v, %v, %v", idle, restarts, node.Spec.Taints, node.Labels, node.Status.Allocatable)
			}
		}
	}

	f := newFixture(t)
	f.add(2, false, func(node *corev1.Node, _ *cloud.Instance) { node.Spec.Taints = []corev1.Taint{notice} })
	if node := f.after(time.Hour); len(node.Spec.Taints) > 0 {
		t.Errorf("at the first sight of nodes whose pods do not tolerate it: %v", node.Spec.Taints)
	}
}

func TestUnusableNodesAreRetriedWithAGrowingBackoff(t *testing.T) {
	f := newPlainFixture(t)
	for _, backoff := range []time.Duration{15 * time.Minute, 30 * time.Minute, time.Hour} {
		if node := f.replaceNodes(tainted); !cluster.HasExactTaint(node, dedicated) {
			t.Fatalf("before a backoff of %v, the taint is not in the template", backoff)
		}
		if warning := f.store.Warning(f.pool).String(); !strings.Contains(warning, "kept taint dedicated=batch") {
			t.Errorf("the warning is %q", warning)
		}
		f.pool.Instances = nil
		f.store.SetOptimisticAssumptions(template.OptimisticAssumptions{})
		if f.after(backoff - time.Minute); f.trialDue() {
			t.Errorf("a trial is due before %v", backoff)
		}
		if node := f.after(2 * time.Minute); !f.trialDue() || !cluster.HasExactTaint(node, dedicated) {
			t.Errorf("after %v a trial should be due, and wait for a pod that needs it", backoff)
		}
		f.store.SetOptimisticAssumptions(template.OptimisticAssumptions{UsesOptimisticTemplate: sets.New(f.pool.ID)})
		if node := f.after(time.Second); len(node.Spec.Taints) > 0 {
			t.Errorf("during a trial the template has %v", node.Spec.Taints)
		}
	}
	f.store.SetOptimisticAssumptions(template.OptimisticAssumptions{})
	f.add(1, true, nil)
	if node := f.after(time.Second); len(node.Spec.Taints) > 0 || f.store.Warning(f.pool).String() != "" {
		t.Error("one node without the taint does not disprove it")
	}
}

func TestWhatTakesTwoFailedOrders(t *testing.T) {
	stuck := corev1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Effect: corev1.TaintEffectNoSchedule}
	for name, c := range map[string]struct {
		prepare    func(*fixture)
		adjust     func(*corev1.Node, *cloud.Instance)
		restricted func(*corev1.Node) bool
	}{
		"a missing GPU": {
			func(f *fixture) {
				f.pool.Settings.WarmUp, f.pool.MachineSpec.Allocatable = warmUp, ct.Resources(gpu, "1")
			}, nil,
			func(node *corev1.Node) bool { return !cluster.HasResource(node, gpu) },
		},
		"a taint that should be transient": {
			func(*fixture) {}, func(node *corev1.Node, _ *cloud.Instance) { node.Spec.Taints = []corev1.Taint{stuck} },
			func(node *corev1.Node) bool { return cluster.HasExactTaint(node, stuck) },
		},
		"a taint that older nodes lack": {
			func(f *fixture) { f.add(2, false, nil); f.after(time.Hour) }, tainted,
			func(node *corev1.Node) bool { return cluster.HasExactTaint(node, dedicated) },
		},
	} {
		f := newPlainFixture(t)
		c.prepare(f)
		for order, want := range []bool{false, true} {
			f.add(2, true, c.adjust)
			f.after(time.Second)
			f.after(warmUp)
			if got := c.restricted(f.after(time.Minute)); got != want {
				t.Errorf("%s, after %d orders: restricted is %t", name, order+1, got)
			}
		}
	}
}

func TestASizeIsRetriedAfterADay(t *testing.T) {
	f := newPlainFixture(t)
	f.replaceNodes(func(node *corev1.Node, _ *cloud.Instance) { node.Labels["tier"] = "tagged" })
	f.pool.Instances = nil
	f.store.SetOptimisticAssumptions(template.OptimisticAssumptions{UsesOptimisticTemplate: sets.New(f.pool.ID)})
	if node := f.after(22 * time.Hour); memoryOf(node) != "6950Mi" {
		t.Errorf("within a day: %s", memoryOf(node))
	}
	if node := f.after(3 * time.Hour); memoryOf(node) != "7800Mi" {
		t.Errorf("after a day: %s", memoryOf(node))
	}
	if node := f.replaceNodes(nil); memoryOf(node) != "6950Mi" {
		t.Errorf("after the next node: %s", memoryOf(node))
	}
}

func TestANewLaunchConfigurationIsRetriedAtOnce(t *testing.T) {
	f := newPlainFixture(t)
	f.replaceNodes(tainted)
	f.pool.Instances, f.pool.MachineSpec.LaunchConfig = nil, "v2"
	if node := f.after(time.Second); !cluster.HasExactTaint(node, dedicated) || !f.trialDue() {
		t.Errorf("taints %v, trial due %t", node.Spec.Taints, f.trialDue())
	}
	f.store.SetOptimisticAssumptions(template.OptimisticAssumptions{UsesOptimisticTemplate: sets.New(f.pool.ID)})
	f.replaceNodes(func(node *corev1.Node, instance *cloud.Instance) {
		tainted(node, instance)
		instance.LaunchConfig = "v2"
	})
	if f.trialDue() || f.store.Warning(f.pool).String() == "" {
		t.Errorf("after it has failed again: trial due %t, warning %q", f.trialDue(), f.store.Warning(f.pool).String())
	}
}

func TestAStablePoolIsStillObserved(t *testing.T) {
	f := newFixture(t)
	f.add(2, false, tainted)
	f.after(time.Hour)
	if len(f.after(time.Minute).Spec.Taints) != 1 {
		t.Fatal("the taint was not learned")
	}
	f.edit(func(node *corev1.Node) { node.Spec.Taints = nil })
	if len(f.after(time.Second).Spec.Taints) > 0 {
		t.Error("a node that lost its taint was not noticed at once")
	}
}
