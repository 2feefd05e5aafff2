package guard_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	immediate     = storagev1.VolumeBindingImmediate
	firstConsumer = storagev1.VolumeBindingWaitForFirstConsumer
)

var deletionTaint = corev1.Taint{Key: cluster.DeletionTaint, Effect: corev1.TaintEffectNoSchedule}

func rotating(node *corev1.Node) {
	node.Spec.Unschedulable = true
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, cluster.DrainAnnotation, "2000-01-01T00:00:00Z")
}

func TestExistingRoom(t *testing.T) {
	scenario(t, "room for one of ten", func(f *fixture) {
		f.Put(ct.Node("n"))
		pods := f.pending(10, "cpu", "1500m")
		f.expect("asked for all ten", 9, "a", 10, pods...)
		for left := range pods {
			f.Put(pods[left])
			f.expect("the autoscaler has given the room to a pod that it left out", 9, "a", 9, append(pods[:left:left], pods[left+1:]...)...)
		}
	})
	scenario(t, "a higher priority takes the room, and the pod that loses it needs a node", func(f *fixture) {
		urgent := ct.Pod("urgent", "cpu", "1500m")
		urgent.Spec.Priority = new(int32(100))
		f.Put(ct.Node("n"), urgent)
		other := f.pending(1, "cpu", "1500m")[0]
		f.expect("with an ordinary pod left out", 1, "a", 1, urgent)
		other.Spec.Priority = new(int32(-100))
		f.Put(other)
		f.expect("with an expendable pod left out", 0, "a", 1, urgent)
	})
	scenario(t, "room that is reserved", func(f *fixture) {
		set := ct.DaemonSet("agent")
		daemon := ct.OwnedBy(set, ct.Pod("agent-n", "cpu", "1"))
		daemon.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: "In", Values: []string{"n"}}}}},
		}}}
		nominated := ct.Pod("nominated", "cpu", "1")
		nominated.Status.NominatedNodeName = "n"
		draining := ct.Node("draining")
		draining.Spec.Taints = []corev1.Taint{deletionTaint}
		expired := ct.Node("expired")
		rotating(expired)
		f.Put(ct.Node("n"), draining, expired)
		pod := f.pending(1, "cpu", "1500m")[0]
		evicted, rotated := ct.On("draining", ct.Pod("evicted", "cpu", "1")), ct.On("expired", ct.Pod("rotated", "cpu", "1"))
		for _, competitor := range []*corev1.Pod{daemon, nominated, evicted, rotated} {
			f.Put(competitor)
			f.expect("with "+competitor.Name, 1, "a", 1, pod)
			f.Delete(competitor)
			f.expect("without "+competitor.Name, 0, "a", 1, pod)
		}
	})
	scenario(t, "nodes that are no room, even for a pod that tolerates everything", func(f *fixture) {
		pod := ct.Pod("p")
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		f.Put(pod)
		node := f.order("b", 1)[0]
		f.advance(warmUp)
		for name, damage := range map[string]func(*corev1.Node){
			"cordoned":  func(n *corev1.Node) { n.Spec.Unschedulable = true },
			"not ready": func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown },
			"rotating":  rotating,
			"draining":  func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{deletionTaint} },
		} {
			damaged := node.DeepCopy()
			damage(damaged)
			f.Put(damaged)
			f.expect(name, 1, "a", 1, pod)
		}
		f.Put(node)
		f.expect("healthy", 0, "a", 1, pod)
		f.change("b", func(p *pool.Pool) { p.Instances[0].State = cloud.Deleting })
		f.expect("its instance being deleted", 1, "a", 1, pod)
	})
	scenario(t, "a node is kept while a pod is held for it", func(f *fixture) {
		f.Put(ct.Node("n"))
		pod := f.pending(1)[0]
		f.expect("held", 0, "a", 1, pod)
		if !f.guard.HoldsPodsFor("n") {
			f.t.Error("the node is not counted on")
		}
		f.Put(ct.On("n", pod))
		if f.advance(time.Second); f.guard.HoldsPodsFor("n") {
			f.t.Error("the node is still counted on after the pod was placed")
		}
	})
}

func TestStalePods(t *testing.T) {
	scenario(t, "bound, deleted or being deleted", func(f *fixture) {
		f.Put(ct.Node("n"))
		pods := f.pending(3, "cpu", "1500m")
		f.Put(ct.On("n", pods[0].DeepCopy()))
		f.Delete(pods[1])
		leaving := pods[2].DeepCopy()
		leaving.DeletionTimestamp = new(metav1.Now())
		f.Put(leaving)
		f.expect("all gone", 0, "a", 3, pods...)
		f.expectMetric("held_pods_total", "Gone", 3)

		f.Put(ct.Pod(pods[1].Name, "cpu", "1500m"))
		f.expect("one replaced under its name", 1, "a", 3, pods...)
	})
	scenario(t, "bound to a node that is draining", func(f *fixture) {
		node, pod := ct.Node("n"), f.pending(1)[0]
		node.Spec.Taints = []corev1.Taint{deletionTaint}
		f.Put(node, ct.Node("roomy"), ct.On("n", pod.DeepCopy()))
		f.expect("draining", 1, "a", 1, pod)
	})
}

func TestDemandThatIsNeverHeld(t *testing.T) {
	absent := map[string]func(*corev1.Pod){
		"capacity buffer":      func(p *corev1.Pod) { annotated(p, "podType", "capacityBufferFakePod") },
		"proactive":            func(p *corev1.Pod) { annotated(p, "podtype", "fakepod") },
		"provisioning request": func(p *corev1.Pod) { annotated(p, "autoscaling.x-k8s.io/consume-provisioning-request", "r") },
		"made-up UID":          func(p *corev1.Pod) { p.UID += "-1" },
		"no resource version":  func(p *corev1.Pod) { p.ResourceVersion = "" },
		"evicted copy":         func(p *corev1.Pod) { p.Status.Conditions[0].Status = corev1.ConditionTrue },
	}
	for name, mark := range absent {
		scenario(t, name, func(f *fixture) {
			f.Put(ct.Node("n"))
			pods := f.pending(2)
			f.Delete(pods[0])
			f.expect("unmarked", 0, "a", 5, pods...)
			mark(pods[0])
			f.expect("marked", 5, "a", 5, pods...)
		})
	}
	pending := map[string]func(*corev1.Pod){
		"another scheduler": func(p *corev1.Pod) { p.Spec.SchedulerName = "batch" },
		"gang":              func(p *corev1.Pod) { p.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{} },
		"device claim":      func(p *corev1.Pod) { p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} },
		"opted out":         func(p *corev1.Pod) { annotated(p, cluster.OptOutAnnotation, " False ") },
		"unknown claim":     func(p *corev1.Pod) { ct.Mounting(p, "absent") },
	}
	for name, mark := range pending {
		scenario(t, name, func(f *fixture) {
			f.Put(ct.Node("n"))
			pod := f.pending(1)[0]
			f.expect("unmarked", 0, "a", 1, pod)
			mark(pod)
			f.Put(pod)
			f.expect("marked", 1, "a", 1, pod)
		})
	}
}

func TestVolumes(t *testing.T) {
	scenario(t, "an Immediate claim", func(f *fixture) {
		claim, pod := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data")
		f.Put(ct.Node("n"), ct.Class(immediate), claim, pod)
		f.expect("unbound", 0, "a", 1, pod)
		f.expectEvents(1, "VolumePending", "claim data")
		f.advance(maxHold - time.Second)
		f.Put(ct.Bind(claim, "a"), claim)
		f.advance(2 * time.Second)
		f.expect("bound late, with a wait of its own", 0, "a", 1, pod)
		f.expectEvents(1, "FitsExistingNode", "node n")
	})
	scenario(t, "a claim that never binds", func(f *fixture) {
		pod := ct.Mounting(ct.Pod("p"), "data")
		f.Put(ct.Class(immediate), ct.Claim("data", immediate), pod)
		f.expect("at first", 0, "a", 1, pod)
		f.advance(maxHold)
		f.expect("after maxHold", 1, "a", 1, pod)
		f.expectMetric("expired_holds_total", "VolumePending", 1)
	})
	scenario(t, "the volume arrives after its claim", func(f *fixture) {
		claim, pod := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data")
		bound := ct.Bind(claim, "a")
		f.Put(ct.Node("n"), claim, pod)
		time.AfterFunc(100*time.Millisecond, func() { f.Put(bound) })
		f.expect("late volume", 0, "a", 1, pod)
	})
	scenario(t, "the claim arrives after its pod, unbound at first", func(f *fixture) {
		claim, pod, server := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data"), &ct.Cluster{}
		f.Put(ct.Node("n"), ct.Class(immediate), pod)
		unbound := claim.DeepCopy()
		bound := ct.Bind(claim, "a")
		server.Put(ct.Node("n"), ct.Class(immediate), pod.DeepCopy(), unbound, bound, claim)
		f.restartWith(func(c *guard.Config) { c.Claims = server })
		time.AfterFunc(100*time.Millisecond, func() { f.Put(unbound) })
		time.AfterFunc(200*time.Millisecond, func() { f.Put(bound, claim.DeepCopy()) })
		f.expect("late claim", 0, "a", 1, pod)
	})
	scenario(t, "room in the wrong zone", func(f *fixture) {
		claim, pod := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data")
		f.change("b", func(p *pool.Pool) { p.MachineSpec.Zones = []string{"b"} })
		f.Put(ct.Node("n"), ct.Bind(claim, "b"), claim, pod)
		f.expect("bound in b", 1, "b", 1, pod)
	})
	scenario(t, "room on the node that a volume is being made for", func(f *fixture) {
		claim, pod := ct.Claim("data", firstConsumer), ct.Mounting(ct.Pod("p", "cpu", "1"), "data")
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnSelectedNode, "n")
		f.Put(ct.Node("n"), ct.Class(firstConsumer), claim, pod)
		f.expect("is no room for a larger pod", 1, "a", 2, pod, f.pending(1, "cpu", "1500m")[0])
	})
	scenario(t, "a WaitForFirstConsumer claim", func(f *fixture) {
		class, claim, pod := ct.Class(firstConsumer), ct.Claim("data", firstConsumer), ct.Mounting(ct.Pod("p"), "data")
		f.Put(class, claim, pod)
		f.expect("no room", 1, "a", 1, pod)

		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnSelectedNode, "n")
		f.Put(claim)
		f.expect("provisioning for a node that has gone", 1, "a", 1, pod)
		f.Put(ct.Node("n"))
		f.expect("provisioning for a live node", 0, "a", 1, pod)

		claim.Annotations = nil
		f.Put(claim)
		f.expect("room, and a provisioner", 0, "a", 1, pod)
		class.Provisioner = volume.NotSupportedProvisioner
		f.Put(class)
		f.expect("room, but only ready-made volumes", 1, "a", 1, pod)
	})
}

func TestHoldsEnd(t *testing.T) {
	for _, recreated := range []string{"never", "under its name", "under another name"} {
		scenario(t, "a pod that nothing places, recreated "+recreated, func(f *fixture) {
			f.Put(ct.Node("n"))
			pod := f.pending(1, "cpu", "1")[0]
			for waited := time.Duration(0); waited < maxHold; waited += 5 * time.Second {
				f.expect(fmt.Sprint("after ", waited), 0, "a", 1, pod)
				f.advance(5 * time.Second)
				if name := pod.Name; recreated != "never" {
					if f.Delete(pod); recreated == "under another name" {
						name += "x"
					}
					pod = ct.Pod(name, "cpu", "1")
					f.Put(pod)
				}
			}
			f.expect("after maxHold", 1, "a", 1, pod)
			f.expect("in the next loop", 1, "a", 1, pod)
			f.expectMetric("expired_holds_total", "FitsExistingNode", 1)
			f.order("a", 1)
			f.expect("with its node on order", 0, "a", 1, pod)
		})
	}
	scenario(t, "a stream of pods that are placed and finish at once", func(f *fixture) {
		f.Put(ct.Node("n"))
		for i := range 20 {
			pod := ct.Pod("job", "cpu", "1")
			f.Put(pod)
			f.expect(fmt.Sprint("pod ", i), 0, "a", 1, pod)
			f.advance(5 * time.Second)
			f.Put(ct.On("n", pod))
			f.Delete(pod)
		}
	})
}
