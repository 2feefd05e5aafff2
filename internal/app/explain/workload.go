package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

// Kind is a kind of object that can be explained.
type Kind string

// The kinds that are not workloads.
const (
	PodKind  Kind = "Pod"
	NodeKind Kind = "Node"
)

const (
	deployment            Kind = "Deployment"
	statefulSet           Kind = "StatefulSet"
	daemonSet             Kind = "DaemonSet"
	replicaSet            Kind = "ReplicaSet"
	replicationController Kind = "ReplicationController"
	job                   Kind = "Job"
	cronJob               Kind = "CronJob"
)

var shortNames = map[Kind]string{
	PodKind: "po", NodeKind: "no", deployment: "deploy", statefulSet: "sts", daemonSet: "ds",
	replicaSet: "rs", replicationController: "rc", job: "job", cronJob: "cj",
}

// ParseKind reads a kind as kubectl spells it: deploy, deployment, deployments.apps and so on.
func ParseKind(text string) (Kind, bool) {
	resource, group, _ := strings.Cut(strings.ToLower(text), ".")
	if !slices.Contains([]string{"", "apps", "batch", "v1.", "v1.apps", "v1.batch"}, group) {
		return "", false
	}
	for kind, short := range shortNames {
		if resource == short || strings.TrimSuffix(resource, "s") == strings.ToLower(string(kind)) {
			return kind, true
		}
	}
	return "", false
}

// Workload is a controller of pods.
type Workload struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`

	uid      types.UID
	selector *metav1.LabelSelector
	// jobs are the running ones of a CronJob.
	jobs []corev1.ObjectReference
	// failure is why the controller cannot create pods.
	failure string
}

// GetWorkload reads a workload from the API server.
func GetWorkload(ctx context.Context, client kubernetes.Interface, kind Kind, namespace, name string) (Workload, error) {
	w, apps, get := Workload{Kind: kind, Namespace: namespace, Name: name}, client.AppsV1(), metav1.GetOptions{}
	// A typed client returns an empty object, not nil, with an error. So reading its fields before the check is safe.
	switch kind {
	case deployment:
		o, err := apps.Deployments(namespace).Get(ctx, name, get)
		w.uid, w.selector = o.UID, o.Spec.Selector
		for _, c := range o.Status.Conditions {
			if c.Type == "ReplicaFailure" && c.Status == corev1.ConditionTrue {
				w.failure = c.Message
			}
		}
		return w, err
	case statefulSet:
		o, err := apps.StatefulSets(namespace).Get(ctx, name, get)
		w.uid, w.selector = o.UID, o.Spec.Selector
		return w, err
	case daemonSet:
		o, err := apps.DaemonSets(namespace).Get(ctx, name, get)
		w.uid, w.selector = o.UID, o.Spec.Selector
		return w, err
	case replicaSet:
		o, err := apps.ReplicaSets(namespace).Get(ctx, name, get)
		w.uid, w.selector = o.UID, o.Spec.Selector
		return w, err
	case replicationController:
		o, err := client.CoreV1().ReplicationControllers(namespace).Get(ctx, name, get)
		w.uid, w.selector = o.UID, &metav1.LabelSelector{MatchLabels: o.Spec.Selector}
		return w, err
	case job:
		o, err := client.BatchV1().Jobs(namespace).Get(ctx, name, get)
		w.uid, w.selector = o.UID, o.Spec.Selector
		return w, err
	case cronJob:
		o, err := client.BatchV1().CronJobs(namespace).Get(ctx, name, get)
		w.selector, w.jobs = &metav1.LabelSelector{MatchLabels: o.Spec.JobTemplate.Spec.Template.Labels}, o.Status.Active
		return w, err
	case PodKind, NodeKind:
	}
	return w, fmt.Errorf("a %s is not a workload", kind)
}

// owns reports whether the pod belongs to this workload, and not to another with an overlapping selector.
func (w Workload) owns(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if kind, name := cluster.WorkloadOf(pod); owner == nil || w.Kind == deployment {
		return Kind(kind) == w.Kind && name == w.Name
	}
	return owner.UID == w.uid || slices.ContainsFunc(w.jobs, func(job corev1.ObjectReference) bool { return job.UID == owner.UID })
}

// WorkloadExplanation is where a workload's pods are, and why some have no node.
type WorkloadExplanation struct {
	Workload
	Summary string `json:"summary"`
	// Nodes are those that its pods are on, and Waiting names its pods that have none.
	Nodes   []string `json:"nodes"`
	Waiting []string `json:"waiting"`
	// KeepsNodes says why its pods keep their nodes from being removed, if they do.
	KeepsNodes *Cause `json:"keepsNodes,omitempty"`
	// Oldest explains the pod that has waited longest.
	Oldest  *Explanation `json:"oldest,omitempty"`
	Unknown []string     `json:"unknown,omitempty"`
}

// Explain calls explainPending at most once, since that reads the whole cluster.
func (w Workload) Explain(ctx context.Context, c Config, explainPending func(*corev1.Pod) (Explanation, error)) (WorkloadExplanation, error) {
	e := WorkloadExplanation{Workload: w, Waiting: []string{}}
	selector, err := metav1.LabelSelectorAsSelector(w.selector)
	if err != nil {
		return e, fmt.Errorf("the selector of %s %s: %w", w.Kind, w.Name, err)
	}
	pods, err := listPods(ctx, c, w.Namespace, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return e, fmt.Errorf("list the pods of %s %s: %w", w.Kind, w.Name, err)
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !w.owns(pod) || pod.DeletionTimestamp != nil })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	drain, err := disruption.ReadDrainCheck(ctx, c.Client, c.Now)
	if err != nil {
		e.Unknown = append(e.Unknown, "disruption budgets: "+err.Error())
	}

	nodes := sets.New[string]()
	var oldest *corev1.Pod
	for _, pod := range pods {
		if pod.Spec.NodeName == "" {
			e.Waiting, oldest = append(e.Waiting, pod.Name), cmp.Or(oldest, pod)
			continue
		}
		nodes.Insert(pod.Spec.NodeName)
		e.KeepsNodes = cmp.Or(e.KeepsNodes, podCause(ctx, pod, drain))
	}
	e.Nodes, e.Summary = sets.List(nodes), w.summarize(len(pods), len(e.Waiting))
	if oldest != nil {
		explained, err := explainPending(oldest)
		e.Oldest = &explained
		return e, err
	}
	return e, nil
}

func (w Workload) summarize(pods, waiting int) string {
	summary := fmt.Sprintf("It has %s, %d of them without a node.", phrase.Count(pods, "pod"), waiting)
	switch {
	case pods == 0:
		summary = "It has no pod that needs a node."
	case waiting == 0:
		summary = fmt.Sprintf("It has %s, and none waits for a node.", phrase.Count(pods, "pod"))
	}
	if w.failure != "" {
		summary += " It cannot create more, and a new node would not help: " + w.failure
	}
	return summary
}
