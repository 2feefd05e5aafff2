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
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, cluster.RotationAnnotation, "2000-01-01T00:00:00Z")
}

func TestExistingRoom(t *testing.T) {
	scenario(t, "room for one of ten", func(w *world) {
		w.Put(ct.Node("n"))
		pods := w.pending(10, "cpu", "1500m")
		w.expect("asked for all ten", 9, "a", 10, pods...)
		for left := range pods {
			w.Put(pods[left])
			w.expect("the autoscaler has given the room to a pod that it left out", 9, "a", 9, append(pods[:left:left], pods[left+1:]...)...)
		}
	})
	scenario(t, "a higher priority takes the room, and the pod that loses it needs a node", func(w *world) {
		urgent := ct.Pod("urgent", "cpu", "1500m")
		urgent.Spec.Priority = new(int32(100))
		w.Put(ct.Node("n"), urgent)
		other := w.pending(1, "cpu", "1500m")[0]
		w.expect("with an ordinary pod left out", 1, "a", 1, urgent)
		other.Spec.Priority = new(int32(-100))
		w.Put(other)
		w.expect("with an expendable pod left out", 0, "a", 1, urgent)
	})
	scenario(t, "room that is spoken for", func(w *world) {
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
		w.Put(ct.Node("n"), draining, expired)
		pod := w.pending(1, "cpu", "1500m")[0]
		evicted, rotated := ct.On("draining", ct.Pod("evicted", "cpu", "1")), ct.On("expired", ct.Pod("rotated", "cpu", "1"))
		for _, rival := range []*corev1.Pod{daemon, nominated, evicted, rotated} {
			w.Put(rival)
			w.expect("with "+rival.Name, 1, "a", 1, pod)
			w.Delete(rival)
			w.expect("without "+rival.Name, 0, "a", 1, pod)
		}
	})
	scenario(t, "nodes that are no room, even for a pod that tolerates everything", func(w *world) {
		pod := ct.Pod("p")
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		w.Put(pod)
		node := w.order("b", 1)[0]
		w.pass(warmUp)
		for name, spoil := range map[string]func(*corev1.Node){
			"cordoned":  func(n *corev1.Node) { n.Spec.Unschedulable = true },
			"not ready": func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown },
			"rotating":  rotating,
			"draining":  func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{deletionTaint} },
		} {
			spoilt := node.DeepCopy()
			spoil(spoilt)
			w.Put(spoilt)
			w.expect(name, 1, "a", 1, pod)
		}
		w.Put(node)
		w.expect("sound", 0, "a", 1, pod)
		w.change("b", func(p *pool.Pool) { p.Instances[0].State = cloud.Deleting })
		w.expect("its instance ending", 1, "a", 1, pod)
	})
	scenario(t, "a node is kept while a pod is held for it", func(w *world) {
		w.Put(ct.Node("n"))
		pod := w.pending(1)[0]
		w.expect("held", 0, "a", 1, pod)
		if !w.guard.HoldsPodsFor("n") {
			w.t.Error("the node is not counted on")
		}
		w.Put(ct.On("n", pod))
		if w.pass(time.Second); w.guard.HoldsPodsFor("n") {
			w.t.Error("the node is still counted on after the pod was placed")
		}
	})
}

func TestStalePods(t *testing.T) {
	scenario(t, "bound, deleted or being deleted", func(w *world) {
		w.Put(ct.Node("n"))
		pods := w.pending(3, "cpu", "1500m")
		w.Put(ct.On("n", pods[0].DeepCopy()))
		w.Delete(pods[1])
		leaving := pods[2].DeepCopy()
		leaving.DeletionTimestamp = new(metav1.Now())
		w.Put(leaving)
		w.expect("all gone", 0, "a", 3, pods...)
		w.expectMetric("held_pods_total", "Gone", 3)

		w.Put(ct.Pod(pods[1].Name, "cpu", "1500m"))
		w.expect("one replaced under its name", 1, "a", 3, pods...)
	})
	scenario(t, "bound to a node that is draining", func(w *world) {
		node, pod := ct.Node("n"), w.pending(1)[0]
		node.Spec.Taints = []corev1.Taint{deletionTaint}
		w.Put(node, ct.Node("roomy"), ct.On("n", pod.DeepCopy()))
		w.expect("draining", 1, "a", 1, pod)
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
		scenario(t, name, func(w *world) {
			w.Put(ct.Node("n"))
			pods := w.pending(2)
			w.Delete(pods[0])
			w.expect("unmarked", 0, "a", 5, pods...)
			mark(pods[0])
			w.expect("marked", 5, "a", 5, pods...)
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
		scenario(t, name, func(w *world) {
			w.Put(ct.Node("n"))
			pod := w.pending(1)[0]
			w.expect("unmarked", 0, "a", 1, pod)
			mark(pod)
			w.Put(pod)
			w.expect("marked", 1, "a", 1, pod)
		})
	}
}

func TestVolumes(t *testing.T) {
	scenario(t, "an Immediate claim", func(w *world) {
		claim, pod := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data")
		w.Put(ct.Node("n"), ct.Class(immediate), claim, pod)
		w.expect("unbound", 0, "a", 1, pod)
		w.expectEvents(1, "VolumePending", "claim data")
		w.pass(maxHold - time.Second)
		w.Put(ct.Bind(claim, "a"), claim)
		w.pass(2 * time.Second)
		w.expect("bound late, with a wait of its own", 0, "a", 1, pod)
		w.expectEvents(1, "FitsExistingNode", "node n")
	})
	scenario(t, "a claim that never binds", func(w *world) {
		pod := ct.Mounting(ct.Pod("p"), "data")
		w.Put(ct.Class(immediate), ct.Claim("data", immediate), pod)
		w.expect("at first", 0, "a", 1, pod)
		w.pass(maxHold)
		w.expect("after maxHold", 1, "a", 1, pod)
		w.expectMetric("expired_holds_total", "VolumePending", 1)
	})
	scenario(t, "the volume arrives after its claim", func(w *world) {
		claim, pod := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data")
		bound := ct.Bind(claim, "a")
		w.Put(ct.Node("n"), claim, pod)
		time.AfterFunc(100*time.Millisecond, func() { w.Put(bound) })
		w.expect("late volume", 0, "a", 1, pod)
	})
	scenario(t, "the claim arrives after its pod, unbound at first", func(w *world) {
		claim, pod, server := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data"), &ct.Cluster{}
		w.Put(ct.Node("n"), ct.Class(immediate), pod)
		unbound := claim.DeepCopy()
		bound := ct.Bind(claim, "a")
		server.Put(ct.Node("n"), ct.Class(immediate), pod.DeepCopy(), unbound, bound, claim)
		w.restartWith(func(c *guard.Config) { c.Claims = server })
		time.AfterFunc(100*time.Millisecond, func() { w.Put(unbound) })
		time.AfterFunc(200*time.Millisecond, func() { w.Put(bound, claim.DeepCopy()) })
		w.expect("late claim", 0, "a", 1, pod)
	})
	scenario(t, "room in the wrong zone", func(w *world) {
		claim, pod := ct.Claim("data", immediate), ct.Mounting(ct.Pod("p"), "data")
		w.change("b", func(p *pool.Pool) { p.Machine.Zones = []string{"b"} })
		w.Put(ct.Node("n"), ct.Bind(claim, "b"), claim, pod)
		w.expect("bound in b", 1, "b", 1, pod)
	})
	scenario(t, "room on the node that a volume is being made for", func(w *world) {
		claim, pod := ct.Claim("data", firstConsumer), ct.Mounting(ct.Pod("p", "cpu", "1"), "data")
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnSelectedNode, "n")
		w.Put(ct.Node("n"), ct.Class(firstConsumer), claim, pod)
		w.expect("is no room for a larger pod", 1, "a", 2, pod, w.pending(1, "cpu", "1500m")[0])
	})
	scenario(t, "a WaitForFirstConsumer claim", func(w *world) {
		class, claim, pod := ct.Class(firstConsumer), ct.Claim("data", firstConsumer), ct.Mounting(ct.Pod("p"), "data")
		w.Put(class, claim, pod)
		w.expect("no room", 1, "a", 1, pod)

		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnSelectedNode, "n")
		w.Put(claim)
		w.expect("provisioning for a node that has gone", 1, "a", 1, pod)
		w.Put(ct.Node("n"))
		w.expect("provisioning for a live node", 0, "a", 1, pod)

		claim.Annotations = nil
		w.Put(claim)
		w.expect("room, and a provisioner", 0, "a", 1, pod)
		class.Provisioner = volume.NotSupportedProvisioner
		w.Put(class)
		w.expect("room, but only ready-made volumes", 1, "a", 1, pod)
	})
}

func TestHoldsEnd(t *testing.T) {
	for _, recreated := range []string{"never", "under its name", "under another name"} {
		scenario(t, "a pod that nothing places, recreated "+recreated, func(w *world) {
			w.Put(ct.Node("n"))
			pod := w.pending(1, "cpu", "1")[0]
			for waited := time.Duration(0); waited < maxHold; waited += 5 * time.Second {
				w.expect(fmt.Sprint("after ", waited), 0, "a", 1, pod)
				w.pass(5 * time.Second)
				if name := pod.Name; recreated != "never" {
					if w.Delete(pod); recreated == "under another name" {
						name += "x"
					}
					pod = ct.Pod(name, "cpu", "1")
					w.Put(pod)
				}
			}
			w.expect("after maxHold", 1, "a", 1, pod)
			w.expect("in the next loop", 1, "a", 1, pod)
			w.expectMetric("expired_holds_total", "FitsExistingNode", 1)
			w.order("a", 1)
			w.expect("with its node on order", 0, "a", 1, pod)
		})
	}
	scenario(t, "a stream of pods that are placed and finish at once", func(w *world) {
		w.Put(ct.Node("n"))
		for i := range 20 {
			pod := ct.Pod("job", "cpu", "1")
			w.Put(pod)
			w.expect(fmt.Sprint("pod ", i), 0, "a", 1, pod)
			w.pass(5 * time.Second)
			w.Put(ct.On("n", pod))
			w.Delete(pod)
		}
	})
}
