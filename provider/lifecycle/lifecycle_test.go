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

// fixture is a pool that has just ordered a node. The node is as expected unless a test damages it.
type fixture struct {
	*ct.Cluster
	t        *testing.T
	now      time.Time
	pool     pool.Pool
	expected lifecycle.Expectation
	tracker  *lifecycle.Tracker
	node     *corev1.Node
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Cluster: &ct.Cluster{}, t: t, now: time.Now(), pool: pool.Pool{ID: "p"}, node: ct.Node("n")}
	f.node.Labels["tier"], f.node.Status.Allocatable[fpga] = "batch", ct.Resources(fpga, "1")[fpga]
	f.expected.Node = f.node.DeepCopy()
	f.restart()
	f.pool.Instances = []cloud.Instance{{ID: "n", State: cloud.Running, Created: f.now}}
	return f
}

func (f *fixture) restart() {
	f.tracker = lifecycle.NewTracker(f, func(*pool.Pool) lifecycle.Expectation { return f.expected })
	f.tracker.Observe(pool.NewSnapshot(new(f.pool)), f.now)
}

func (f *fixture) expect(after time.Duration, when string, want lifecycle.Phase) *lifecycle.Member {
	f.t.Helper()
	f.now = f.now.Add(after)
	m := f.tracker.Observe(pool.NewSnapshot(new(f.pool)), f.now).MembersOf("p")[0]
	if m.Phase != want {
		f.t.Errorf("%s: %s, want %s", when, m.Phase, want)
	}
	return m
}

// put shows the node with a change that the next put undoes.
func (f *fixture) put(changes ...func(*corev1.Node)) {
	node := f.node.DeepCopy()
	for _, change := range changes {
		change(node)
	}
	f.Put(node)
}

func tainted(key string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, taint(key)) }
}

func unready(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse }

func TestANodeStartsOnce(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(*corev1.Node)
		again  lifecycle.Phase
	}{
		"a taint":          {tainted("example.com/starting"), lifecycle.Impaired},
		"readiness":        {unready, lifecycle.Impaired},
		"a device":         {func(n *corev1.Node) { delete(n.Status.Allocatable, fpga) }, lifecycle.Ready},
		"a selected label": {func(n *corev1.Node) { delete(n.Labels, "tier") }, lifecycle.Ready},
	} {
		t.Run(name, func(t *testing.T) {
			f, pod := newFixture(t), ct.Pod("p")
			pod.Spec.NodeSelector = map[string]string{"tier": "batch"}
			f.Put(pod)
			f.expect(0, "at first", lifecycle.Unregistered)
			f.put(c.damage)
			f.expect(time.Second, "joined", lifecycle.Starting)
			f.put()
			f.expect(time.Minute, "complete", lifecycle.Ready)
			f.put(c.damage)
			f.expect(time.Second, "damaged again", c.again)
			f.put()
			f.expect(time.Second, "repaired", lifecycle.Ready)
			f.put(func(n *corev1.Node) { n.Spec.Unschedulable = true })
			f.expect(time.Second, "cordoned", lifecycle.Leaving)
		})
	}
}

func TestDeadline(t *testing.T) {
	f := newFixture(t)
	f.expect(warmUp, "never joined", lifecycle.Impaired)

	f = newFixture(t)
	f.put(tainted("example.com/starting"))
	f.expect(time.Second, "joined", lifecycle.Starting)
	if f.expect(time.Minute, "after a minute", lifecycle.Starting).Slow || !f.expect(time.Minute, "after two", lifecycle.Starting).Slow {
		t.Error("it should be slow after the second minute, and not before")
	}
	f.expect(warmUp, "still tainted", lifecycle.Impaired)
	f.put()
	if m := f.expect(time.Second, "repaired", lifecycle.Ready); !m.MissedDeadline || len(m.RemovedTaints) != 1 {
		t.Errorf("its history is lost: %+v", m)
	}
}

func TestSlownessCountsFromTheReadyCondition(t *testing.T) {
	for name, c := range map[string]struct{ readyAfter, slowAfter time.Duration }{
		"ready as it registered":              {0, 70 * time.Second},
		"ready later":                         {30 * time.Second, 100 * time.Second},
		"by a kubelet's clock that runs late": {-time.Hour, 70 * time.Second},
	} {
		f := newFixture(t)
		f.node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(f.now.Add(c.readyAfter))
		f.put(tainted("example.com/starting"))
		// A replica that takes over, or restarts, first sees the node long after it turned Ready.
		f.now = f.now.Add(c.slowAfter - 5*time.Second)
		f.restart()
		if f.expect(time.Second, name, lifecycle.Starting).Slow || !f.expect(10*time.Second, name, lifecycle.Starting).Slow {
			t.Errorf("%s: it should be slow %v after it registered, and not before", name, c.slowAfter)
		}
	}
}

func TestTheAutoscalerWaitsForSomeNodesItself(t *testing.T) {
	for name, damage := range map[string]func(*corev1.Node){
		"unready":               unready,
		"a named startup taint": tainted("startup-taint.cluster-autoscaler.kubernetes.io/agent"),
		"no GPU":                func(n *corev1.Node) { delete(n.Status.Allocatable, "nvidia.com/gpu") },
	} {
		f := newFixture(t)
		f.node.Status.Allocatable["nvidia.com/gpu"] = ct.Resources(fpga, "1")[fpga]
		f.expected.Node = f.node.DeepCopy()
		f.put(damage)
		f.expect(time.Second, name, lifecycle.Starting)
		if f.expect(3*time.Minute, name, lifecycle.Starting).Slow {
			t.Errorf("%s: it is slow", name)
		}
	}
}

func TestWhatDoesNotKeepANodeStarting(t *testing.T) {
	f := newFixture(t)
	f.put(func(n *corev1.Node) { delete(n.Labels, "tier") })
	f.expect(time.Second, "a label that no pod selects", lifecycle.Ready)

	f = newFixture(t)
	f.expected.Node.Spec.Taints = []corev1.Taint{taint("dedicated")}
	f.put(tainted("dedicated"))
	f.expect(time.Second, "a declared taint", lifecycle.Ready)

	f = newFixture(t)
	f.put(tainted("example.com/starting"))
	f.expect(time.Second, "joined", lifecycle.Starting)
	f.put(tainted("example.com/starting"), tainted("example.com/interrupted"))
	if m := f.expect(time.Second, "a spot notice while it starts", lifecycle.Impaired); len(m.Initial.Spec.Taints) > 0 {
		t.Errorf("it is taken to have started with %v", m.Initial.Spec.Taints)
	}
}

func TestAfterARestart(t *testing.T) {
	for name, c := range map[string]struct {
		key     string
		prepare func(*fixture)
		want    lifecycle.Phase
	}{
		"a taint, and nothing else to go by": {"example.com/x", func(*fixture) {}, lifecycle.Starting},
		"a known startup taint": {"example.com/x", func(f *fixture) {
			f.expected.StartupTaintsComplete, f.expected.StartupTaints = true, []corev1.Taint{taint("example.com/x")}
		}, lifecycle.Starting},
		"a taint that earlier nodes did not start with": {"example.com/x", func(f *fixture) { f.expected.StartupTaintsComplete = true }, lifecycle.Impaired},
		"a taint that its pod does not tolerate":        {"example.com/x", func(f *fixture) { f.Put(ct.On("n", ct.Pod("p"))) }, lifecycle.Impaired},
		"disk pressure":                                 {corev1.TaintNodeDiskPressure, func(*fixture) {}, lifecycle.Impaired},
	} {
		f := newFixture(t)
		f.put(tainted(c.key))
		c.prepare(f)
		f.now = f.now.Add(time.Minute)
		f.restart()
		f.expect(time.Second, name, c.want)
	}
}

func TestACSIDriverIsAwaited(t *testing.T) {
	f := newFixture(t)
	driverOn := func(node string) *storagev1.CSINode {
		return &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "disk"}}}}
	}
	older := f.node.DeepCopy()
	older.Name, older.Spec.ProviderID = "older", "older"
	f.pool.Instances = append(f.pool.Instances, cloud.Instance{ID: "older", State: cloud.Running})
	f.Put(older, driverOn("older"))
	f.expect(time.Second, "at first", lifecycle.Unregistered)
	f.put()
	f.expect(time.Second, "without the driver", lifecycle.Starting)
	f.Put(driverOn("n"))
	f.expect(time.Second, "with it", lifecycle.Ready)
}
