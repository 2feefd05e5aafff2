package lifecycle_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	fpga   = "example.com/fpga"
	warmUp = 5 * time.Minute
)

func taint(key string) corev1.Taint {
	return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
}

// rig is a pool that has just ordered a node, which will be as expected unless a test spoils it.
type rig struct {
	*ct.Cluster
	t        *testing.T
	now      time.Time
	pool     pool.Pool
	expected lifecycle.Expectation
	tracker  *lifecycle.Tracker
	node     *corev1.Node
}

func newRig(t *testing.T) *rig {
	r := &rig{Cluster: &ct.Cluster{}, t: t, now: time.Now(), pool: pool.Pool{ID: "p"}, node: ct.Node("n")}
	r.node.Labels["tier"], r.node.Status.Allocatable[fpga] = "batch", ct.Resources(fpga, "1")[fpga]
	r.expected.Node = r.node.DeepCopy()
	r.restart()
	r.pool.Instances = []cloud.Instance{{ID: "n", State: cloud.Running, Created: r.now}}
	return r
}

func (r *rig) restart() {
	r.tracker = lifecycle.NewTracker(r, func(*pool.Pool) lifecycle.Expectation { return r.expected })
	r.tracker.Observe(pool.NewSnapshot(new(r.pool)), r.now)
}

func (r *rig) expect(after time.Duration, when string, want lifecycle.Phase) *lifecycle.Member {
	r.t.Helper()
	r.now = r.now.Add(after)
	m := r.tracker.Observe(pool.NewSnapshot(new(r.pool)), r.now).Of("p")[0]
	if m.Phase != want {
		r.t.Errorf("%s: %s, want %s", when, m.Phase, want)
	}
	return m
}

// put shows the node with a change that the next put undoes.
func (r *rig) put(changes ...func(*corev1.Node)) {
	node := r.node.DeepCopy()
	for _, change := range changes {
		change(node)
	}
	r.Put(node)
}

func tainted(key string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, taint(key)) }
}

func unready(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse }

func TestANodeStartsOnce(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*corev1.Node)
		again lifecycle.Phase
	}{
		"a taint":          {tainted("example.com/starting"), lifecycle.Impaired},
		"readiness":        {unready, lifecycle.Impaired},
		"a device":         {func(n *corev1.Node) { delete(n.Status.Allocatable, fpga) }, lifecycle.Ready},
		"a selected label": {func(n *corev1.Node) { delete(n.Labels, "tier") }, lifecycle.Ready},
	} {
		t.Run(name, func(t *testing.T) {
			r, pod := newRig(t), ct.Pod("p")
			pod.Spec.NodeSelector = map[string]string{"tier": "batch"}
			r.Put(pod)
			r.expect(0, "at first", lifecycle.Ordered)
			r.put(c.spoil)
			r.expect(time.Second, "joined", lifecycle.Starting)
			r.put()
			r.expect(time.Minute, "complete", lifecycle.Ready)
			r.put(c.spoil)
			r.expect(time.Second, "spoilt again", c.again)
			r.put()
			r.expect(time.Second, "mended", lifecycle.Ready)
			r.put(func(n *corev1.Node) { n.Spec.Unschedulable = true })
			r.expect(time.Second, "cordoned", lifecycle.Leaving)
		})
	}
}

func TestDeadline(t *testing.T) {
	r := newRig(t)
	r.expect(warmUp, "never joined", lifecycle.Impaired)

	r = newRig(t)
	r.put(tainted("example.com/starting"))
	r.expect(time.Second, "joined", lifecycle.Starting)
	if r.expect(time.Minute, "after a minute", lifecycle.Starting).Slow || !r.expect(time.Minute, "after two", lifecycle.Starting).Slow {
		t.Error("it should be slow after the second minute, and not before")
	}
	r.expect(warmUp, "still tainted", lifecycle.Impaired)
	r.put()
	if m := r.expect(time.Second, "mended", lifecycle.Ready); !m.Failed || len(m.LiftedTaints) != 1 {
		t.Errorf("its history is lost: %+v", m)
	}
}

func TestTheAutoscalerWaitsForSomeNodesItself(t *testing.T) {
	for name, spoil := range map[string]func(*corev1.Node){
		"unready":               unready,
		"a named startup taint": tainted("startup-taint.cluster-autoscaler.kubernetes.io/agent"),
		"no GPU":                func(n *corev1.Node) { delete(n.Status.Allocatable, "nvidia.com/gpu") },
	} {
		r := newRig(t)
		r.node.Status.Allocatable["nvidia.com/gpu"] = ct.Resources(fpga, "1")[fpga]
		r.expected.Node = r.node.DeepCopy()
		r.put(spoil)
		r.expect(time.Second, name, lifecycle.Starting)
		if r.expect(3*time.Minute, name, lifecycle.Starting).Slow {
			t.Errorf("%s: it is slow", name)
		}
	}
}

func TestWhatDoesNotKeepANodeStarting(t *testing.T) {
	r := newRig(t)
	r.put(func(n *corev1.Node) { delete(n.Labels, "tier") })
	r.expect(time.Second, "a label that no pod selects", lifecycle.Ready)

	r = newRig(t)
	r.expected.Node.Spec.Taints = []corev1.Taint{taint("dedicated")}
	r.put(tainted("dedicated"))
	r.expect(time.Second, "a declared taint", lifecycle.Ready)

	r = newRig(t)
	r.put(tainted("example.com/starting"))
	r.expect(time.Second, "joined", lifecycle.Starting)
	r.put(tainted("example.com/starting"), tainted("example.com/interrupted"))
	if m := r.expect(time.Second, "a spot notice while it starts", lifecycle.Impaired); len(m.Initial.Spec.Taints) > 0 {
		t.Errorf("it is taken to have come up with %v", m.Initial.Spec.Taints)
	}
}

func TestAfterARestart(t *testing.T) {
	for name, c := range map[string]struct {
		key     string
		prepare func(*rig)
		want    lifecycle.Phase
	}{
		"a taint, and nothing else to go by": {"example.com/x", func(*rig) {}, lifecycle.Starting},
		"a known startup taint": {"example.com/x", func(r *rig) {
			r.expected.Complete, r.expected.StartupTaints = true, []corev1.Taint{taint("example.com/x")}
		}, lifecycle.Starting},
		"a taint that earlier nodes did not start with": {"example.com/x", func(r *rig) { r.expected.Complete = true }, lifecycle.Impaired},
		"a taint that its pod does not tolerate":        {"example.com/x", func(r *rig) { r.Put(ct.On("n", ct.Pod("p"))) }, lifecycle.Impaired},
		"disk pressure":                                 {corev1.TaintNodeDiskPressure, func(*rig) {}, lifecycle.Impaired},
	} {
		r := newRig(t)
		r.put(tainted(c.key))
		c.prepare(r)
		r.now = r.now.Add(time.Minute)
		r.restart()
		r.expect(time.Second, name, c.want)
	}
}

func TestACSIDriverIsAwaited(t *testing.T) {
	r := newRig(t)
	driverOn := func(node string) *storagev1.CSINode {
		return &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "disk"}}}}
	}
	older := r.node.DeepCopy()
	older.Name, older.Spec.ProviderID = "older", "older"
	r.pool.Instances = append(r.pool.Instances, cloud.Instance{ID: "older", State: cloud.Running})
	r.Put(older, driverOn("older"))
	r.expect(time.Second, "at first", lifecycle.Ordered)
	r.put()
	r.expect(time.Second, "without the driver", lifecycle.Starting)
	r.Put(driverOn("n"))
	r.expect(time.Second, "with it", lifecycle.Ready)
}
