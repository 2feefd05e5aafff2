package scheduling

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
)

type fixture struct {
	*ct.Cluster
	t         *testing.T
	scheduler *Scheduler
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	c := &ct.Cluster{}
	scheduler, err := New(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	return &fixture{c, t, scheduler}
}

func (b *fixture) snapshot(use func(*Snapshot)) {
	b.t.Helper()
	if err := b.scheduler.WithSnapshot(b.t.Context(), func(snap *Snapshot) error { use(snap); return nil }); err != nil {
		b.t.Fatal(err)
	}
}

// scheduled counts how many of the pods find room together.
func (b *fixture) scheduled(pods ...*corev1.Pod) (scheduled int) {
	b.t.Helper()
	b.snapshot(func(snap *Snapshot) {
		nodes := NewNodeSet(slices.Collect(snap.Nodes())...)
		for _, pod := range pods {
			if snap.Schedule(NewPod(pod), nodes) != nil {
				scheduled++
			}
		}
	})
	return scheduled
}

func TestAnInstanceWithTwoNodes(t *testing.T) {
	b := newFixture(t)
	stale, live := ct.Node("stale"), ct.Node("live")
	stale.Spec.ProviderID, stale.CreationTimestamp.Time = live.Spec.ProviderID, time.Now().Add(-time.Hour)
	for _, change := range []func(){func() { b.Put(live) }, func() { b.Put(stale) }, func() { b.Put(stale) }, func() { b.Delete(stale) }} {
		change()
		b.snapshot(func(snap *Snapshot) {
			if n, found := snap.NodeByProviderID(live.Spec.ProviderID); !found || n.Name != live.Name {
				t.Errorf("got %v, want the newer node", n)
			}
		})
	}
}

func TestSnapshotFollowsTheCluster(t *testing.T) {
	b := newFixture(t)
	node, boundPod, pod := ct.Node("n"), ct.On("n", ct.Pod("bound", "cpu", "1")), ct.Pod("p", "cpu", "1500m")
	boundPod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{}},
	}}}
	steps := []struct {
		name   string
		change func()
		want   int
	}{
		{"a pod before its node", func() { b.Put(boundPod) }, 0},
		{"the node", func() { b.Put(node) }, 0},
		{"the pod recreated elsewhere", func() { b.Put(ct.On("other", ct.Pod("bound", "cpu", "1"))) }, 1},
		{"nothing: the last fork is forgotten", func() {}, 1},
		{"the pod back", func() { b.Put(boundPod) }, 0},
		{"the node gone", func() { b.Delete(node) }, 0},
		{"the node back, with its pod", func() { b.Put(node) }, 0},
		{"the pod gone", func() { b.Delete(boundPod) }, 1},
	}
	for _, step := range steps {
		if step.change(); b.scheduled(pod) != step.want {
			t.Errorf("after %s: want %d scheduled", step.name, step.want)
		}
	}
	b.Delete(node)
	b.snapshot(func(snap *Snapshot) {
		if left := len(snap.byName) + len(snap.byProviderID) + len(snap.antiAffinity) + len(snap.bound) + len(snap.nodes); left > 0 {
			t.Errorf("%d entries are left of an empty cluster", left)
		}
	})
}

func TestSnapshotIsFrozen(t *testing.T) {
	b := newFixture(t)
	claim := ct.Claim("data", storagev1.VolumeBindingImmediate)
	pod := ct.Mounting(ct.Pod("p"), "data")
	b.Put(ct.Node("n"), ct.Class(storagev1.VolumeBindingImmediate), claim)
	b.snapshot(func(snap *Snapshot) {
		b.Put(ct.Bind(claim, "a"), claim)
		n, _ := snap.Node("n")
		if err := snap.CheckPredicates(NewPod(pod), n); err == nil || !strings.Contains(err.Error(), "unbound") {
			t.Errorf("a claim bound during the snapshot: got %v, want it still unbound", err)
		}
	})
	if b.scheduled(pod) != 1 {
		t.Error("the next snapshot does not have the bound claim")
	}
}

func TestAssumedPodsUseUpVolumes(t *testing.T) {
	b := newFixture(t)
	b.Put(ct.Node("n"), ct.CSINode("n", 2))
	var pods []*corev1.Pod
	for _, name := range []string{"x", "y", "z"} {
		claim := ct.Claim(name, storagev1.VolumeBindingImmediate)
		claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
		b.Put(ct.Bind(claim, "a"), claim)
		pods = append(pods, ct.Mounting(ct.Pod(name), name))
	}
	if got := b.scheduled(pods...); got != 2 {
		t.Errorf("under an attach limit of 2, scheduled %d", got)
	}
	if got := b.scheduled(pods[0], ct.Mounting(ct.Pod("other"), "x")); got != 1 {
		t.Errorf("with one ReadWriteOncePod claim, scheduled %d", got)
	}
	b.snapshot(func(snap *Snapshot) {
		nodes := NewNodeSet(snap.AddNode(ct.Node("new"), nil, "n"))
		if snap.Schedule(NewPod(pods[0]), nodes) == nil || snap.Schedule(NewPod(pods[1]), nodes) == nil || snap.Schedule(NewPod(pods[2]), nodes) != nil {
			t.Error("a added node does not have the real node's attach limit of 2")
		}
	})
}

func TestDaemonPods(t *testing.T) {
	b := newFixture(t)
	grown, limited := ct.DaemonSet("grown", "cpu", "200m"), ct.DaemonSet("limited")
	limited.Spec.Template.Spec.Containers[0].Resources.Limits = ct.Resources("cpu", "40m")
	elsewhere, huge, broken := ct.DaemonSet("elsewhere", "cpu", "1"), ct.DaemonSet("huge", "cpu", "64"), ct.DaemonSet("broken", "cpu", "1")
	elsewhere.Spec.Template.Spec.NodeSelector = map[string]string{"gpu": "yes"}
	broken.Status.DesiredNumberScheduled = 1
	outdated := ct.OwnedBy(limited, ct.On("n", ct.Pod("outdated", "cpu", "1")))
	outdated.Labels = map[string]string{generationLabel: "0"}
	b.Put(grown, limited, elsewhere, huge, broken, ct.Node("n"), outdated, ct.OwnedBy(grown, ct.On("n", ct.Pod("real", "cpu", "300m"))))

	b.snapshot(func(snap *Snapshot) {
		var got []int64
		for _, pod := range snap.DaemonPods(ct.Node("new")) {
			got = append(got, pod.cpu)
		}
		if want := []int64{40, 300}; !slices.Equal(got, want) {
			t.Errorf("a new node's DaemonSet pods request %v, want %v", got, want)
		}
		if n, _ := snap.Node("n"); len(snap.MissingDaemonPods(n, n.Node)) > 0 {
			t.Error("a node that has its DaemonSet pods is given more")
		}
	})
}

func TestSnapshotReportsItsDeadline(t *testing.T) {
	b := newFixture(t)
	b.Put(ct.Node("n"))
	ctx, cancel := context.WithCancel(t.Context())
	err := b.scheduler.WithSnapshot(ctx, func(snap *Snapshot) error {
		cancel()
		if snap.Schedule(NewPod(ct.Pod("p")), NewNodeSet(slices.Collect(snap.Nodes())...)) != nil {
			t.Error("the search went on")
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}
