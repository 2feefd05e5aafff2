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
	"github.com/nodeweir/nodeweir/provider/template"
)

const warmUp = 5 * time.Minute

// newPlainRig has a pool with no device, which is being followed already.
func newPlainRig(t *testing.T) *rig {
	r := newRig(t)
	r.pool.Machine.Allocatable = ct.Resources("cpu", "2", "memory", "7800Mi", "pods", "110")
	r.after(0)
	return r
}

// deliver replaces the pool's nodes by one that idles through its warm-up.
func (r *rig) deliver(adjust func(*corev1.Node, *cloud.Instance)) *corev1.Node {
	r.pool.Instances = nil
	r.add(1, true, adjust)
	r.after(time.Second)
	return r.after(warmUp)
}

func (r *rig) retryDue() bool {
	_, due := r.store.ProbeTemplate(r.pool)
	return due
}

func TestALoneNodeTeaches(t *testing.T) {
	r := newPlainRig(t)
	r.add(1, false, func(node *corev1.Node, _ *cloud.Instance) {
		node.Labels["disk"], node.Spec.Taints = "nvme", []corev1.Taint{dedicated}
	})
	r.after(time.Second)
	r.edit(func(node *corev1.Node) {
		node.Labels["late"], node.Status.Allocatable[fpga] = "true", ct.Resources(fpga, "1")[fpga]
	})
	r.after(time.Minute)
	r.pool.Instances = nil
	node := r.after(30 * 24 * time.Hour)
	if node.Labels["disk"] != "nvme" || node.Labels["late"] != "true" || !cluster.HasResource(node, fpga) || !cluster.HasExactTaint(node, dedicated) {
		t.Errorf("got %v, %v, %v", node.Labels, node.Spec.Taints, node.Status.Allocatable)
	}
	if node.Labels[corev1.LabelHostname] != node.Name || r.store.Warning(r.pool).String() != "" {
		t.Errorf("hostname %q, warning %q", node.Labels[corev1.LabelHostname], r.store.Warning(r.pool).String())
	}
}

func TestAnyTypeOfAMixedPoolTeachesAllButItsSize(t *testing.T) {
	r := newPlainRig(t)
	r.pool.Machine.Mixed = true
	r.add(1, false, func(node *corev1.Node, _ *cloud.Instance) {
		node.Labels["disk"], node.Labels[corev1.LabelInstanceTypeStable] = "nvme", "large"
		node.Status.Allocatable[fpga] = ct.Resources(fpga, "1")[fpga]
	})
	if node := r.after(time.Second); node.Labels["disk"] != "nvme" || node.Labels[corev1.LabelInstanceTypeStable] != "small" || memoryOf(node) != "7800Mi" {
		t.Errorf("got %v, %v", node.Labels, node.Status.Allocatable)
	}

	agent := ct.Resources("cpu", "500m")
	if r.store.TemplateWithDaemonSetRoom(r.pool, agent) == nil {
		t.Error("no room is made for a DaemonSet that its node does not run")
	}
	r.Put(ct.OwnedBy(ct.DaemonSet("agent"), ct.On(r.pool.Instances[0].ID, ct.Pod("agent", "cpu", "500m"))))
	if r.after(time.Second); r.store.TemplateWithDaemonSetRoom(r.pool, agent) != nil {
		t.Error("room is still made for one that it runs")
	}

	r.pool.Instances, r.pool.Machine.LaunchConfig = nil, "v2"
	if node := r.after(time.Second); !cluster.HasResource(node, fpga) {
		t.Errorf("its device is lost: %v", node.Status.Allocatable)
	}
}

func TestOutdatedNodesTeachWhatNothingDeclares(t *testing.T) {
	for _, launchConfig := range []string{"v0", ""} {
		r := newPlainRig(t)
		r.pool.Machine.Taints = []corev1.Taint{dedicated}
		r.add(1, false, func(node *corev1.Node, instance *cloud.Instance) {
			node.Labels["disk"], node.Labels["tier"], instance.LaunchConfig = "nvme", "old", launchConfig
		})
		r.after(time.Hour)
		r.pool.Instances = nil
		node := r.after(time.Second)
		if node.Labels["disk"] != "nvme" || node.Labels["tier"] != "tagged" || !cluster.HasExactTaint(node, dedicated) || memoryOf(node) != "7800Mi" {
			t.Errorf("%q: got %v, %v, %v", launchConfig, node.Labels, node.Spec.Taints, node.Status.Allocatable)
		}
	}
}

func TestALabelThatGoesWhileStartingIsNotKept(t *testing.T) {
	r := newPlainRig(t)
	r.add(1, false, func(node *corev1.Node, _ *cloud.Instance) { node.Labels["bootstrapping"] = "true" })
	r.after(time.Second)
	r.edit(func(node *corev1.Node) { delete(node.Labels, "bootstrapping") })
	r.after(time.Second)
	if node := r.after(warmUp); node.Labels["bootstrapping"] != "" {
		t.Errorf("got %v", node.Labels)
	}
}

func TestATaintThatEveryNodeGetsWhileStarting(t *testing.T) {
	r := newPlainRig(t)
	for order, want := range []bool{false, true, true} {
		r.pool.Instances = nil
		r.add(1, true, func(node *corev1.Node, _ *cloud.Instance) {
			node.Spec.Taints = []corev1.Taint{{Key: "starting", Effect: corev1.TaintEffectNoSchedule}}
		})
		r.after(time.Second)
		r.edit(func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, dedicated) })
		r.after(time.Second)
		r.edit(func(node *corev1.Node) { node.Spec.Taints = node.Spec.Taints[1:] })
		r.after(time.Second)
		node := r.after(10 * time.Minute)
		if cluster.HasExactTaint(node, dedicated) != want || len(node.Spec.Taints) > 1 || (r.store.Warning(r.pool).String() != "") != want {
			t.Errorf("after %d orders: taints %v, warning %q", order+1, node.Spec.Taints, r.store.Warning(r.pool).String())
		}
	}
}

func TestAStoredRestrictionThatHadLapsedStaysOut(t *testing.T) {
	r := newRig(t)
	r.stored = []byte(`{"p":{"launchConfig":"v1","capacity":{"memory":"7660Mi"},"allocatable":{"memory":"6950Mi"},
		"restrictions":{"taints":[{"key":"interrupted","effect":"NoSchedule"}],"seen":"2026-12-01T00:00:00Z","lapsed":true}}}`)
	r.restart()
	if node := r.after(0); len(node.Spec.Taints) > 0 || memoryOf(node) != "6950Mi" || r.retryDue() {
		t.Errorf("taints %v, memory %s, retry due %t", node.Spec.Taints, memoryOf(node), r.retryDue())
	}
}

func TestNothingIsLearnedFromLaterLife(t *testing.T) {
	notice := corev1.Taint{Key: "example.com/interrupted", Effect: corev1.TaintEffectNoSchedule}
	for _, idle := range []bool{false, true} {
		for _, restarts := range []bool{false, true} {
			r := newPlainRig(t)
			r.add(2, idle, func(node *corev1.Node, _ *cloud.Instance) { node.Labels["tier"] = "tagged" })
			r.after(time.Second)
			r.after(time.Hour)
			r.edit(func(node *corev1.Node) {
				node.Spec.Taints, node.Status.Allocatable[fpga] = []corev1.Taint{notice}, ct.Resources(fpga, "1")[fpga]
				node.Labels["debug"] = "true"
				delete(node.Labels, "tier")
			})
			if restarts {
				r.stored = r.store.Stored()
				r.restart()
			}
			r.after(time.Second)
			r.after(time.Hour)
			r.pool.Instances = nil
			if node := r.after(time.Second); len(node.Spec.Taints) > 0 || node.Labels["debug"] != "" || node.Labels["tier"] == "" || cluster.HasResource(node, fpga) {
				t.Errorf("idle %t, restart %t: got %v, %v, %v", idle, restarts, node.Spec.Taints, node.Labels, node.Status.Allocatable)
			}
		}
	}

	r := newRig(t)
	r.add(2, false, func(node *corev1.Node, _ *cloud.Instance) { node.Spec.Taints = []corev1.Taint{notice} })
	if node := r.after(time.Hour); len(node.Spec.Taints) > 0 {
		t.Errorf("at the first sight of nodes whose pods do not tolerate it: %v", node.Spec.Taints)
	}
}

func TestUselessNodesAreRetriedWithAGrowingBackoff(t *testing.T) {
	r := newPlainRig(t)
	for _, backoff := range []time.Duration{15 * time.Minute, 30 * time.Minute, time.Hour} {
		if node := r.deliver(tainted); !cluster.HasExactTaint(node, dedicated) {
			t.Fatalf("before a backoff of %v, the taint is not in the template", backoff)
		}
		if warning := r.store.Warning(r.pool).String(); !strings.Contains(warning, "kept taint dedicated=batch") {
			t.Errorf("the warning is %q", warning)
		}
		r.pool.Instances = nil
		r.store.SetOverrides(template.Overrides{})
		if r.after(backoff - time.Minute); r.retryDue() {
			t.Errorf("a retry is due before %v", backoff)
		}
		if node := r.after(2 * time.Minute); !r.retryDue() || !cluster.HasExactTaint(node, dedicated) {
			t.Errorf("after %v a retry should be due, and wait for a pod that needs it", backoff)
		}
		r.store.SetOverrides(template.Overrides{Probing: sets.New(r.pool.ID)})
		if node := r.after(time.Second); len(node.Spec.Taints) > 0 {
			t.Errorf("during a retry the template has %v", node.Spec.Taints)
		}
	}
	r.store.SetOverrides(template.Overrides{})
	r.add(1, true, nil)
	if node := r.after(time.Second); len(node.Spec.Taints) > 0 || r.store.Warning(r.pool).String() != "" {
		t.Error("one node without the taint does not disprove it")
	}
}

func TestWhatTakesTwoFailedOrders(t *testing.T) {
	stuck := corev1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Effect: corev1.TaintEffectNoSchedule}
	for name, c := range map[string]struct {
		prepare    func(*rig)
		adjust     func(*corev1.Node, *cloud.Instance)
		restricted func(*corev1.Node) bool
	}{
		"a missing GPU": {
			func(r *rig) { r.pool.Settings.WarmUp, r.pool.Machine.Allocatable = warmUp, ct.Resources(gpu, "1") }, nil,
			func(node *corev1.Node) bool { return !cluster.HasResource(node, gpu) },
		},
		"a taint that should pass": {
			func(*rig) {}, func(node *corev1.Node, _ *cloud.Instance) { node.Spec.Taints = []corev1.Taint{stuck} },
			func(node *corev1.Node) bool { return cluster.HasExactTaint(node, stuck) },
		},
		"a taint that older nodes lack": {
			func(r *rig) { r.add(2, false, nil); r.after(time.Hour) }, tainted,
			func(node *corev1.Node) bool { return cluster.HasExactTaint(node, dedicated) },
		},
	} {
		r := newPlainRig(t)
		c.prepare(r)
		for order, want := range []bool{false, true} {
			r.add(2, true, c.adjust)
			r.after(time.Second)
			r.after(warmUp)
			if got := c.restricted(r.after(time.Minute)); got != want {
				t.Errorf("%s, after %d orders: restricted is %t", name, order+1, got)
			}
		}
	}
}

func TestASizeIsRetriedAfterADay(t *testing.T) {
	r := newPlainRig(t)
	r.deliver(func(node *corev1.Node, _ *cloud.Instance) { node.Labels["tier"] = "tagged" })
	r.pool.Instances = nil
	r.store.SetOverrides(template.Overrides{Probing: sets.New(r.pool.ID)})
	if node := r.after(22 * time.Hour); memoryOf(node) != "6950Mi" {
		t.Errorf("within a day: %s", memoryOf(node))
	}
	if node := r.after(3 * time.Hour); memoryOf(node) != "7800Mi" {
		t.Errorf("after a day: %s", memoryOf(node))
	}
	if node := r.deliver(nil); memoryOf(node) != "6950Mi" {
		t.Errorf("after the next node: %s", memoryOf(node))
	}
}

func TestANewLaunchConfigurationIsRetriedAtOnce(t *testing.T) {
	r := newPlainRig(t)
	r.deliver(tainted)
	r.pool.Instances, r.pool.Machine.LaunchConfig = nil, "v2"
	if node := r.after(time.Second); !cluster.HasExactTaint(node, dedicated) || !r.retryDue() {
		t.Errorf("taints %v, retry due %t", node.Spec.Taints, r.retryDue())
	}
	r.store.SetOverrides(template.Overrides{Probing: sets.New(r.pool.ID)})
	r.deliver(func(node *corev1.Node, instance *cloud.Instance) {
		tainted(node, instance)
		instance.LaunchConfig = "v2"
	})
	if r.retryDue() || r.store.Warning(r.pool).String() == "" {
		t.Errorf("after it has failed again: retry due %t, warning %q", r.retryDue(), r.store.Warning(r.pool).String())
	}
}

func TestAPoolAtRestIsStillFollowed(t *testing.T) {
	r := newRig(t)
	r.add(2, false, tainted)
	r.after(time.Hour)
	if len(r.after(time.Minute).Spec.Taints) != 1 {
		t.Fatal("the taint was not learned")
	}
	r.edit(func(node *corev1.Node) { node.Spec.Taints = nil })
	if len(r.after(time.Second).Spec.Taints) > 0 {
		t.Error("a node that lost its taint was not noticed at once")
	}
}
