// Package explain says in plain words why a pod has no node, and why a node is still there.
package explain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/status"
)

// eventsTimeout keeps a slow list of Events, which only add detail, from delaying the answer.
const eventsTimeout = 10 * time.Second

// Config is what an explanation needs. If ClusterErr or StatusErr is set, the
// explanation leaves out what depends on Cluster or Status.
type Config struct {
	Client kubernetes.Interface
	// Cluster has been listed in full, and has no other consumer.
	Cluster    *cluster.Cluster
	ClusterErr error
	Status     status.Status
	StatusErr  error
	Now        time.Time
}

// Explanation is why one pod waits.
type Explanation struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Summary is the cause to fix first.
	Summary string `json:"summary"`
	// Scheduler and Autoscaler are their latest messages about the pod.
	Scheduler  string `json:"scheduler,omitempty"`
	Autoscaler string `json:"autoscaler,omitempty"`
	// FitsNow is nil if the nodes could not be read.
	FitsNow *FitsNow `json:"fitsNow,omitempty"`
	Claims  []Claim  `json:"claims,omitempty"`
	Pools   []Pool   `json:"pools,omitempty"`
	// Plan is nil for a pod that nodeweir plans no new node for.
	Plan *Plan `json:"plan,omitempty"`
	// Chosen is the guard's latest choice of a pool for the pod.
	Chosen string `json:"chosen,omitempty"`
	Guard  *Guard `json:"guard,omitempty"`
	// Unknown says what is left out, and why.
	Unknown []string `json:"unknown,omitempty"`
}

// FitsNow is whether a node has room for the pod as things are.
type FitsNow struct {
	// Node is a node with room, or empty.
	Node string `json:"node,omitempty"`
	// Taken is set if other pending pods need that room.
	Taken bool `json:"taken,omitempty"`
	// Tried counts the usable nodes.
	Tried int `json:"tried"`
}

// NotWaiting explains a pod that is not waiting for a node. It returns false for
// a pod that is.
func NotWaiting(pod *corev1.Pod) (Explanation, bool) {
	e := Explanation{Namespace: pod.Namespace, Name: pod.Name}
	switch {
	case podutil.IsPodTerminal(pod):
		e.Summary = fmt.Sprintf("It has finished (%s), and needs no node.", pod.Status.Phase)
	case pod.DeletionTimestamp != nil:
		e.Summary = "It is being deleted, and needs no node."
	case pod.Spec.NodeName == "":
		return Explanation{}, false
	case pod.Status.Phase == corev1.PodPending:
		e.Summary = fmt.Sprintf("It has node %s, and waits for %s. A new node would not help.", pod.Spec.NodeName, waitingFor(pod))
	default:
		e.Summary = fmt.Sprintf("It runs on node %s.", pod.Spec.NodeName)
	}
	return e, true
}

func waitingFor(pod *corev1.Pod) string {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil {
			return fmt.Sprintf("container %s (%s)", container.Name, waiting.Reason)
		}
	}
	return "the kubelet to start it"
}

// Pending explains a pod that is waiting for a node.
func Pending(ctx context.Context, pod *corev1.Pod, config Config) (Explanation, error) {
	e := Explanation{Namespace: pod.Namespace, Name: pod.Name}
	if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil {
		e.Scheduler = scheduled.Message
	}
	events, err := lastEvents(ctx, config.Client, pod)
	if err != nil {
		e.Unknown = append(e.Unknown, "its Events: "+err.Error())
	}
	if event, found := events["cluster-autoscaler"]; found {
		e.Autoscaler = describeEvent(event, config.Now)
	}
	if event, found := events[guard.NodePlanned]; found {
		e.Chosen = describeEvent(event, config.Now)
	}
	e.Guard = explainGuard(pod, config, events)

	if config.StatusErr != nil {
		e.Unknown = append(e.Unknown, "the pools: "+config.StatusErr.Error())
	}
	if config.ClusterErr != nil {
		e.Unknown = append(e.Unknown, "its claims, and where it fits: "+config.ClusterErr.Error())
	} else if err := e.runFilters(ctx, pod, config); err != nil {
		return Explanation{}, err
	}
	if len(pod.Spec.ResourceClaims) > 0 {
		e.Unknown = append(e.Unknown, "whether its ResourceClaims can be met: nodeweir does not evaluate them")
	}
	e.Summary = e.summarize(pod)
	return e, ctx.Err()
}

// runFilters tries the pod alone on the nodes and on each pool's template, and then plans it
// together with the other pending pods.
func (e *Explanation) runFilters(ctx context.Context, full *corev1.Pod, config Config) error {
	scheduler, err := scheduling.New(ctx, config.Cluster)
	if err != nil {
		return err
	}
	stripped := full.DeepCopy()
	cluster.StripPod(stripped)
	pod := scheduling.NewPod(stripped)
	return scheduler.WithSnapshot(ctx, func(snapshot *scheduling.Snapshot) error {
		for _, name := range cluster.ClaimNames(stripped) {
			e.Claims = append(e.Claims, explainClaim(snapshot, config.Cluster, pod.Namespace, name))
		}
		e.FitsNow = fitsNow(snapshot, pod)
		t := templateCheck{snapshot, pod, map[string]error{}}
		var pools []guard.PreviewPool
		for _, pool := range config.Status.Pools {
			previewed := previewPool(snapshot, pool)
			if server := config.Status.Server; server != nil {
				previewed.Gained = server.Guard.Gained[pool.ID]
			}
			pools, e.Pools = append(pools, previewed), append(e.Pools, t.explainPool(previewed))
		}
		e.addPlan(snapshot, pod, pools, config)
		slices.SortStableFunc(e.Pools, func(a, b Pool) int { return a.rank() - b.rank() })
		return nil
	})
}

func fitsNow(snapshot *scheduling.Snapshot, pod *scheduling.Pod) *FitsNow {
	usable := scheduling.NewNodeSet()
	for node := range snapshot.Nodes() {
		if node.Usable() {
			usable.Add(node)
		}
	}
	fits := &FitsNow{Tried: usable.Len()}
	if node := placeAlone(snapshot, pod, usable); node != nil {
		fits.Node = node.Name
	}
	return fits
}

// placeAlone returns the node that the pod would get if no other were pending, or nil.
func placeAlone(snapshot *scheduling.Snapshot, pod *scheduling.Pod, nodes *scheduling.NodeSet) (node *scheduling.Node) {
	snapshot.Fork(func() { node = plan.Place(snapshot, []*scheduling.Pod{pod}, nodes)[0] })
	return node
}

// lastEvents returns the pod's latest Event from each component, by the component's name. The guard's
// NodePlanned Events are keyed by that reason instead, so that they do not hide its Events about holds.
func lastEvents(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) (map[string]corev1.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, eventsTimeout)
	defer cancel()
	about := fields.OneTermEqualSelector("involvedObject.uid", string(pod.UID)).String()
	events, err := client.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: about})
	if err != nil {
		return nil, err
	}
	last := map[string]corev1.Event{}
	for _, event := range events.Items {
		key := event.Source.Component
		if event.Reason == guard.NodePlanned {
			key = guard.NodePlanned
		}
		if !event.LastTimestamp.Time.Before(last[key].LastTimestamp.Time) {
			last[key] = event
		}
	}
	return last, nil
}

func describeEvent(event corev1.Event, now time.Time) string {
	return fmt.Sprintf("%s (%s ago)", event.Message, phrase.Age(now.Sub(event.LastTimestamp.Time)))
}
