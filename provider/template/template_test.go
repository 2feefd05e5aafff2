package template_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

const gpu, fpga = "example.com/gpu", "example.com/fpga"

var dedicated = corev1.Taint{Key: "dedicated", Value: "batch", Effect: corev1.TaintEffectNoSchedule}

// fixture is one pool, its nodes, and a Store that saves its records as JSON.
type fixture struct {
	*ct.Cluster
	t           *testing.T
	pool, shown *pool.Pool
	store       *template.Store
	stored      []byte
	saves       int
	saveErr     error
	now         time.Time
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Cluster: &ct.Cluster{}, t: t, now: time.Now(), stored: []byte("{}"), pool: &pool.Pool{ID: "p", Name: "p", MachineSpec: &cloud.MachineSpec{
		LaunchConfig: "v1", Type: "small", Arch: "arm64", OS: "linux", Region: "r", Zones: []string{"a"}, ZoneLabels: []string{"disk.example.com/zone"},
		Labels:      map[string]string{"tier": "tagged"},
		Capacity:    ct.Resources("cpu", "2", "memory", "8000Mi", "pods", "110", gpu, "1"),
		Allocatable: ct.Resources("cpu", "2", "memory", "7800Mi", "pods", "110", gpu, "1"),
	}}}
	f.restart()
	return f
}

func (f *fixture) restart() {
	f.store = template.New(template.Config{Pools: f, Cluster: f, Storage: f, Log: slog.New(slog.DiscardHandler)})
	if err := f.store.Load(f.t.Context()); err != nil {
		f.t.Fatal(err)
	}
}

// Snapshot keeps the real one's promise that a pool changes only by being replaced.
func (f *fixture) Snapshot() *pool.Snapshot {
	if !reflect.DeepEqual(f.shown, f.pool) {
		f.shown = new(*f.pool)
		f.shown.MachineSpec = new(*f.pool.MachineSpec)
	}
	return pool.NewSnapshot(f.shown)
}

func (f *fixture) Load(context.Context) (learned template.Records, err error) {
	return learned, json.Unmarshal(f.stored, &learned)
}

func (f *fixture) Save(_ context.Context, learned template.Records) (err error) {
	if f.saves++; f.saveErr != nil {
		return f.saveErr
	}
	f.stored, err = json.Marshal(learned)
	return err
}

// add registers nodes that each run a workload pod, unless they are idle.
func (f *fixture) add(count int, idle bool, adjust func(*corev1.Node, *cloud.Instance)) {
	for range count {
		node := ct.Node(uuid.NewString())
		node.CreationTimestamp.Time = f.now
		instance := cloud.Instance{ID: node.Name, State: cloud.Running, LaunchConfig: "v1"}
		if adjust != nil {
			adjust(node, &instance)
		}
		f.pool.Instances = append(f.pool.Instances, instance)
		if f.Put(node); !idle {
			f.Put(workloadOn(node.Name))
		}
	}
}

// workloadOn returns a pod that tolerates the dedicated taint.
func workloadOn(node string) *corev1.Pod {
	pod := ct.On(node, ct.Pod(node))
	pod.Spec.Tolerations = []corev1.Toleration{{Key: dedicated.Key, Operator: corev1.TolerationOpExists}}
	return pod
}

// edit changes every node of the pool.
func (f *fixture) edit(change func(*corev1.Node)) {
	for _, instance := range f.pool.Instances {
		node, _ := f.Node(instance.ID)
		node = node.DeepCopy()
		change(node)
		f.Put(node)
	}
}

// after lets time pass, and returns the template that is then known.
func (f *fixture) after(d time.Duration) *corev1.Node {
	f.t.Helper()
	f.now = f.now.Add(d)
	f.store.PoolsAndNodes(f.now)
	node, err := f.store.Template(f.pool)
	if err != nil {
		f.t.Fatal(err)
	}
	return node
}

func memoryOf(node *corev1.Node) string { return node.Status.Allocatable.Memory().String() }

func tainted(node *corev1.Node, _ *cloud.Instance) { node.Spec.Taints = []corev1.Taint{dedicated} }

func TestComputed(t *testing.T) {
	f := newFixture(t)
	f.pool.MachineSpec.Taints = []corev1.Taint{{Key: dedicated.Key, Value: "tagged", Effect: dedicated.Effect}}
	f.pool.Settings.Template.Labels = map[string]string{"tier": "configured"}
	f.pool.Settings.Template.Taints = []corev1.Taint{dedicated}
	f.pool.Settings.Template.Allocatable = ct.Resources(gpu, "4")
	node := f.after(0)
	for key, want := range map[string]string{"tier": "configured", corev1.LabelArchStable: "arm64", "disk.example.com/zone": "a", corev1.LabelInstanceTypeStable: "small"} {
		if node.Labels[key] != want {
			t.Errorf("label %s = %q, want %q", key, node.Labels[key], want)
		}
	}
	if !slices.Equal(node.Spec.Taints, []corev1.Taint{dedicated}) || node.Status.Capacity.Name(gpu, "").Value() != 4 {
		t.Errorf("the config does not win: %v, %v", node.Spec.Taints, node.Status.Capacity)
	}
	if f.pool.MachineSpec.Labels["tier"] != "tagged" || f.pool.MachineSpec.Taints[0].Value != "tagged" {
		t.Error("the pool was modified")
	}

	f.pool.MachineSpec, f.pool.Faults = nil, condition.List{condition.New(condition.ReadFailed, "no such launch template", "")}
	if _, err := template.New(template.Config{}).Template(f.pool); err == nil || !strings.Contains(err.Error(), "no such launch template") {
		t.Errorf("without a machine: %v", err)
	}
}

func TestOneUnusualNodeDoesNotChangeTheTemplate(t *testing.T) {
	damage := func(node *corev1.Node, _ *cloud.Instance) {
		node.Status.Allocatable = ct.Resources("cpu", "1", "memory", "1Gi", "pods", "3")
		node.Labels["team"], node.Spec.Taints = "mine", []corev1.Taint{dedicated}
	}
	for healthy := range 4 {
		f := newFixture(t)
		f.add(healthy+1, false, func(node *corev1.Node, _ *cloud.Instance) { node.Status.Allocatable[gpu] = ct.Resources(gpu, "1")[gpu] })
		f.add(1, false, damage)
		f.after(0)
		node := f.after(time.Hour)
		if memoryOf(node) != "6950Mi" || len(node.Spec.Taints) > 0 || node.Labels["team"] != "" || !cluster.HasResource(node, gpu) {
			t.Errorf("beside %d healthy nodes: %v, %v, %v", healthy+1, node.Labels, node.Spec.Taints, node.Status.Allocatable)
		}
	}
}

// A size that is too small hides the pool from the pods that would disprove it.
func TestASingleNodeLowersNoKnownSize(t *testing.T) {
	f := newFixture(t)
	f.add(2, false, nil)
	f.add(1, false, func(node *corev1.Node, _ *cloud.Instance) { node.Status.Allocatable = ct.Resources("memory", "1Gi") })
	f.after(time.Hour)
	f.pool.Instances = f.pool.Instances[2:]
	if node := f.after(time.Second); memoryOf(node) != "6950Mi" {
		t.Errorf("the odd node was the last to go, and left %s", memoryOf(node))
	}

	f = newFixture(t)
	f.pool.MachineSpec.Allocatable = ct.Resources(gpu, "8")
	for _, want := range []int64{8, 7} {
		f.add(1, false, func(node *corev1.Node, _ *cloud.Instance) { node.Status.Allocatable[gpu] = ct.Resources(gpu, "7")[gpu] })
		f.after(0)
		if got := f.after(time.Hour).Status.Allocatable.Name(gpu, "").Value(); got != want {
			t.Errorf("%d nodes with 7 of their 8 devices: the template has %d, want %d", len(f.pool.Instances), got, want)
		}
	}
}

func TestNodesThatAreNotSampled(t *testing.T) {
	for name, adjust := range map[string]func(*corev1.Node, *cloud.Instance){
		"cordoned":                      func(n *corev1.Node, _ *cloud.Instance) { n.Spec.Unschedulable = true },
		"not ready":                     func(n *corev1.Node, _ *cloud.Instance) { n.Status.Conditions = nil },
		"of the last launch template":   func(_ *corev1.Node, i *cloud.Instance) { i.LaunchConfig = "v0" },
		"of another type of the pool":   func(_ *corev1.Node, i *cloud.Instance) { i.Type = "large" },
		"on its way out of the cloud":   func(_ *corev1.Node, i *cloud.Instance) { i.State = cloud.Deleting },
		"of an unknown launch template": func(_ *corev1.Node, i *cloud.Instance) { i.LaunchConfig = "" },
	} {
		f := newFixture(t)
		f.add(3, false, adjust)
		if node := f.after(time.Hour); memoryOf(node) != "7800Mi" || f.store.TemplateSource(f.pool) != "computed" {
			t.Errorf("learned from nodes that are %s", name)
		}
	}
}

func TestCorrect(t *testing.T) {
	f := newFixture(t)
	f.pool.MachineSpec.Allocatable = ct.Resources("memory", "7800Mi", fpga, "1")
	f.add(2, false, tainted)
	ours := f.after(time.Hour)
	ours.Spec.Taints = nil
	fromTags, _ := template.New(template.Config{}).Template(f.pool)
	for name, c := range map[string]struct {
		node   *corev1.Node
		taints int
	}{
		"made from tags":                           {fromTags, 1},
		"a real node, without its status taint":    {ct.Node("real"), 0},
		"our own template, without the same taint": {ours, 0},
	} {
		if f.store.ApplyLearned(f.pool, c.node); len(c.node.Spec.Taints) != c.taints || memoryOf(c.node) != "6950Mi" || cluster.HasResource(c.node, fpga) {
			t.Errorf("%s: got %v, %v", name, c.node.Spec.Taints, c.node.Status.Allocatable)
		}
	}
}

func TestWhatNodesAdd(t *testing.T) {
	f := newFixture(t)
	f.pool.MachineSpec.Zones, f.pool.MachineSpec.Taints = []string{"b", "a"}, []corev1.Taint{dedicated}
	f.add(2, false, func(node *corev1.Node, _ *cloud.Instance) {
		node.Labels["agent"] = "ready"
		proxy := ct.On(node.Name, ct.Pod("proxy-"+node.Name, "cpu", "100m"))
		proxy.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
		f.Put(proxy)
	})
	node := f.after(time.Hour)
	if cpu, pods := node.Status.Allocatable.Cpu().String(), node.Status.Allocatable.Pods().Value(); cpu != "1830m" || pods != 109 {
		t.Errorf("minus a static pod: %s CPU and %d pods", cpu, pods)
	}
	if node.Labels["agent"] != "ready" || node.Labels[corev1.LabelTopologyZone] != "b" || len(node.Spec.Taints) > 0 {
		t.Errorf("want the shared label, the pool's first zone and the declared taint removed: %v, %v", node.Labels, node.Spec.Taints)
	}
	f.pool.MachineSpec.LaunchConfig = "v2"
	if node := f.after(0); node.Labels["agent"] != "ready" || memoryOf(node) != "7800Mi" {
		t.Errorf("a new launch configuration should keep the label, and not the size: %v", node)
	}
	f.add(1, false, func(_ *corev1.Node, instance *cloud.Instance) { instance.LaunchConfig = "v2" })
	if node := f.after(time.Hour); node.Labels["agent"] != "" {
		t.Errorf("its first node lacks the label, and the template has %v", node.Labels)
	}
}

// Tags and node group labels change while the launch configuration does not.
func TestAnEmptyPoolFollowsItsDeclaredLabels(t *testing.T) {
	f := newFixture(t)
	f.add(2, false, func(node *corev1.Node, _ *cloud.Instance) { node.Labels["tier"] = "tagged" })
	f.after(time.Hour)
	f.pool.Instances = nil
	for _, declared := range []map[string]string{{"tier": "retagged"}, nil} {
		f.pool.MachineSpec.Labels = declared
		if got := f.after(time.Second).Labels["tier"]; got != declared["tier"] {
			t.Errorf("the cloud declares %v, and the template has %q", declared, got)
		}
	}
}

func TestSaveAndLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		run := func(d time.Duration) {
			ctx, cancel := context.WithTimeout(t.Context(), d)
			defer cancel()
			f.store.Run(ctx)
		}
		f.add(2, false, nil)
		f.saveErr = errors.New("forbidden")
		if run(90 * time.Second); f.saves != 2 || f.store.SaveError() == nil || memoryOf(f.after(0)) != "6950Mi" {
			t.Errorf("without the right to save: %d tries, reported %v", f.saves, f.store.SaveError())
		}

		f.saveErr, f.saves = nil, 0
		f.restart()
		if run(9 * time.Minute); f.saves != 1 {
			t.Errorf("an unchanging pool was saved %d times", f.saves)
		}
		f.pool.MachineSpec.LaunchConfig, f.saves = "v2", 0
		f.add(1, false, func(_ *corev1.Node, instance *cloud.Instance) { instance.LaunchConfig = "v2" })
		f.store.PoolsAndNodes(time.Now())
		if run(time.Second / 2); f.saves != 1 {
			t.Error("what was learned before the store ran was not saved at once")
		}
		f.pool.Instances, f.stored = nil, []byte("damaged")
		run(11 * time.Minute)
		if f.restart(); memoryOf(f.after(0)) != "6950Mi" {
			t.Error("the record did not survive a restart")
		}
	})
}

// The stored form of format 1, which every later release must still read.
func TestReadsFormat1(t *testing.T) {
	f := newFixture(t)
	f.now = time.Date(2027, 1, 1, 0, 30, 0, 0, time.UTC)
	f.stored = []byte(`{"p":{"launchConfig":"v1","capacity":{"memory":"7660Mi"},"allocatable":{"memory":"6950Mi"},"static":{"memory":"50Mi"},
		"labels":{"agent":"ready"},"liftedTaints":[{"key":"starting","effect":"NoSchedule"}],
		"restrictions":{"taints":[{"key":"dedicated","value":"batch","effect":"NoSchedule"}],"missingLabels":["tier"],
		"missingResources":["example.com/gpu"],"seen":"2027-01-01T00:00:00Z"}}}`)
	f.pool.MachineSpec.Taints = []corev1.Taint{{Key: "starting", Effect: corev1.TaintEffectNoSchedule}}
	f.restart()
	node := f.after(0)
	if memoryOf(node) != "6900Mi" || node.Labels["agent"] != "ready" || node.Labels["tier"] != "" ||
		cluster.HasResource(node, gpu) || !slices.Equal(node.Spec.Taints, []corev1.Taint{dedicated}) {
		t.Errorf("got %v", node)
	}
}

func TestAThousandPoolsFitAConfigMap(t *testing.T) {
	learned := template.Records{}
	for range 1000 {
		record := template.Record{LaunchConfig: uuid.NewString(), Labels: map[string]string{}}
		record.Capacity = ct.Resources("cpu", "16", "memory", "65119064Ki", "pods", "234", "ephemeral-storage", "83873772Ki")
		record.Allocatable = record.Capacity
		for i := range 40 {
			if record.Labels[fmt.Sprint("feature.example.com/label-", i)] = "true"; i < 10 {
				record.Labels[fmt.Sprint("pool.example.com/id-", i)] = uuid.NewString()
			}
		}
		learned["https://compute.example.com/projects/acme/zones/us-central1-a/instanceGroups/"+uuid.NewString()] = record
	}
	var stored bytes.Buffer
	zip := gzip.NewWriter(&stored)
	if err := errors.Join(json.NewEncoder(zip).Encode(learned), zip.Close()); err != nil || stored.Len() > corev1.MaxSecretSize/2 {
		t.Errorf("%d bytes, %v", stored.Len(), err)
	}
}
