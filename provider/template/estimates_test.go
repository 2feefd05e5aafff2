package template_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/template"
)

func TestAnUnverifiedTaintAllowsOneTrial(t *testing.T) {
	for name, kept := range map[string]bool{"permanent": true, "startup": false} {
		t.Run(name, func(t *testing.T) {
			f := newPlainFixture(t)
			f.pool.MachineSpec.DeclareUnverifiedTaint("user data", dedicated)
			if node := f.after(time.Second); len(node.Spec.Taints) != 1 {
				t.Errorf("with no pod that needs a trial, got taints %v", node.Spec.Taints)
			}
			f.store.SetOptimisticAssumptions(template.OptimisticAssumptions{UsesOptimisticTemplate: sets.New(f.pool.ID)})
			if node := f.after(time.Second); len(node.Spec.Taints) > 0 || !f.store.UsesOptimisticTemplate(f.pool) {
				t.Errorf("during the trial, got taints %v", node.Spec.Taints)
			}

			f.add(1, true, tainted)
			f.after(time.Second)
			if !kept {
				f.edit(func(node *corev1.Node) { node.Spec.Taints = nil })
			}
			for _, wait := range []time.Duration{time.Second, time.Hour} {
				node := f.after(wait)
				if _, due := f.store.OptimisticTemplate(f.pool); due || (len(node.Spec.Taints) > 0) != kept {
					t.Errorf("%s after the trial, got taints %v, and another trial is due: %t", wait, node.Spec.Taints, due)
				}
			}
		})
	}
}

func TestADeclaredTaintAllowsNoTrial(t *testing.T) {
	f := newPlainFixture(t)
	f.pool.MachineSpec.DeclareUnverifiedTaint("user data", dedicated)
	f.pool.MachineSpec.DeclareTaint("tag", dedicated.ToString())
	if _, due := f.store.OptimisticTemplate(f.pool); due {
		t.Error("a trial is due")
	}
}

func TestOneNodeSettlesADeviceThatMayBeShared(t *testing.T) {
	f := newFixture(t)
	f.pool.MachineSpec.SetResource("label", gpu, cloud.Count(8), cloud.Count(1), cloud.Count(8))
	f.add(1, false, func(node *corev1.Node, _ *cloud.Instance) { node.Status.Allocatable[gpu] = cloud.Count(4) })
	if got := f.after(time.Second).Status.Allocatable[gpu]; got.Value() != 4 {
		t.Errorf("got %s GPUs", &got)
	}
}

func TestAMixedPoolLearnsNoMoreThanItsOtherTypesHave(t *testing.T) {
	f := newPlainFixture(t)
	f.pool.MachineSpec.Mixed, f.pool.MachineSpec.LimitedByOtherTypes = true, []corev1.ResourceName{corev1.ResourceMemory}
	f.add(1, false, func(node *corev1.Node, _ *cloud.Instance) {
		node.Labels[corev1.LabelInstanceTypeStable], node.Status.Allocatable = "small", ct.Resources("cpu", "1900m", "memory", "15Gi")
	})
	if node := f.after(time.Second); memoryOf(node) != "7800Mi" || node.Status.Allocatable.Cpu().String() != "1900m" {
		t.Errorf("got %v", node.Status.Allocatable)
	}
}

func TestSources(t *testing.T) {
	f := newPlainFixture(t)
	f.pool.MachineSpec.SetResource("instance type", corev1.ResourceMemory, cloud.Bytes(8<<30), cloud.Bytes(6<<30), cloud.Bytes(7<<30))
	f.pool.MachineSpec.DeclareLabel("user data", "team", "a")
	f.pool.Settings.Template.Allocatable = ct.Resources("hugepages-2Mi", "512Mi")
	want := func(values ...status.TemplateValue) {
		t.Helper()
		got := f.store.Sources(f.pool, f.after(time.Second))
		for _, value := range values {
			if !slices.Contains(got, value) {
				t.Errorf("%+v is not among %+v", value, got)
			}
		}
	}
	want(status.TemplateValue{Field: "memory", Source: "instance type", Amount: "6656Mi", Least: "6Gi"},
		status.TemplateValue{Field: "hugepages-2Mi", Source: "nodeweir's config", Amount: "512Mi"},
		status.TemplateValue{Field: "label team", Source: "user data"})

	f.add(1, false, func(node *corev1.Node, _ *cloud.Instance) {
		node.Status.Allocatable[corev1.ResourceMemory] = cloud.Bytes(6200 << 20)
	})
	want(status.TemplateValue{Field: "memory", Source: "the pool's nodes", Amount: "6200Mi"})
}
