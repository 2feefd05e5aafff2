package disruption_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/policy"
)

// api is what the fake API server keeps, besides nodes and pods. A real one
// cannot run on a virtual clock.
type api struct {
	lease    *coordinationv1.Lease
	removals policy.Removals
	events   []string
	// marked is when each node was last marked for removal.
	marked map[string]time.Time
	paused bool
	// forbidden is a resource, "eviction" or "removals", that may not be touched.
	forbidden string
}

func (a *api) mark(node string) {
	if a.marked == nil {
		a.marked = map[string]time.Time{}
	}
	a.marked[node] = time.Now()
}

func (f *fixture) serve(action clienttesting.Action) (runtime.Object, error) {
	resource := action.GetResource().GroupResource()
	if forbidden := f.api.forbidden; forbidden != "" && (forbidden == resource.Resource || forbidden == action.GetSubresource()) {
		return nil, apierrors.NewForbidden(resource, "", errors.New("no such right"))
	}
	switch action.GetVerb() + " " + resource.Resource {
	case "get leases", "create leases", "update leases":
		return f.serveLease(action)
	case "patch nodes":
		return f.patchNode(action.(clienttesting.PatchAction))
	case "list pods":
		node, _ := action.(clienttesting.ListAction).GetListRestrictions().Fields.RequiresExactMatch("spec.nodeName")
		list := &corev1.PodList{}
		for _, pod := range f.PodsOn(node) {
			list.Items = append(list.Items, *f.pods[pod.Name])
		}
		return list, nil
	case "create pods":
		return nil, f.evict(f.pods[action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).Name])
	case "list poddisruptionbudgets":
		return f.budgets(), nil
	case "get replicasets":
		if name := action.(clienttesting.GetAction).GetName(); f.apps[name] != nil {
			return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: action.GetNamespace(), Name: name}}, nil
		}
	}
	return nil, apierrors.NewNotFound(resource, "")
}

func (f *fixture) serveLease(action clienttesting.Action) (runtime.Object, error) {
	resource, stored := action.GetResource().GroupResource(), f.api.lease
	write, writes := action.(clienttesting.CreateAction)
	switch {
	case !writes && stored == nil:
		return nil, apierrors.NewNotFound(resource, "")
	case !writes:
		return stored.DeepCopy(), nil
	}
	lease := write.GetObject().(*coordinationv1.Lease).DeepCopy()
	if stored != nil && stored.ResourceVersion != lease.ResourceVersion {
		return nil, apierrors.NewConflict(resource, lease.Name, errors.New("it has changed"))
	}
	f.serial++
	lease.ResourceVersion, f.api.lease = strconv.Itoa(f.serial), lease
	return lease.DeepCopy(), nil
}

func (f *fixture) patchNode(action clienttesting.PatchAction) (runtime.Object, error) {
	resource, old, node := action.GetResource().GroupResource(), f.nodes[action.GetName()], &corev1.Node{}
	if old == nil {
		return nil, apierrors.NewNotFound(resource, action.GetName())
	}
	encoded, err := json.Marshal(old)
	if err == nil {
		encoded, err = strategicpatch.StrategicMergePatch(encoded, action.GetPatch(), node)
	}
	if err = errors.Join(err, json.Unmarshal(encoded, node)); err != nil {
		return nil, err
	}
	if node.ResourceVersion != old.ResourceVersion {
		return nil, apierrors.NewConflict(resource, node.Name, errors.New("it has changed"))
	}
	if cluster.IsDraining(node) && !cluster.IsDraining(old) {
		f.api.mark(node.Name)
	}
	f.putNode(node)
	draining := slices.DeleteFunc(slices.Collect(maps.Values(f.nodes)), func(n *corev1.Node) bool { return !cluster.IsDraining(n) || len(f.PodsOn(n.Name)) == 0 })
	f.mostCordoned = max(f.mostCordoned, len(draining))
	return node, nil
}

func (f *fixture) disruptionsAllowed(name string) int32 {
	a, ready := f.apps[name], 0
	for _, pod := range f.livePods(name) {
		if pod.Status.StartTime != nil && time.Since(pod.Status.StartTime.Time) >= a.startup {
			ready++
		}
	}
	if a.frozen || a.budgeted && ready < a.replicas {
		return 0
	}
	return 1
}

func (f *fixture) budgets() *policyv1.PodDisruptionBudgetList {
	list := &policyv1.PodDisruptionBudgetList{}
	for name, a := range f.apps {
		if a.budgeted || a.frozen {
			list.Items = append(list.Items, policyv1.PodDisruptionBudget{
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}},
				Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: f.disruptionsAllowed(name)},
			})
		}
	}
	return list
}

func (f *fixture) evict(pod *corev1.Pod) error {
	if pod == nil {
		return apierrors.NewNotFound(corev1.Resource("pods"), "")
	}
	if f.disruptionsAllowed(pod.Labels["app"]) == 0 {
		return apierrors.NewTooManyRequests("it would violate the pod's disruption budget", 0)
	}
	node := f.nodes[pod.Spec.NodeName]
	f.recordRemoval(node)
	f.evictions = append(f.evictions, f.nodeEvent(node))
	f.terminate(pod)
	return nil
}

// Load and Save make a replica a policy.Storage.
func (r *replica) Load(context.Context) (removals policy.Removals, err error) {
	err = r.useStorage("load", func() { removals = maps.Clone(r.fixture.api.removals) })
	return removals, err
}

func (r *replica) Save(_ context.Context, removals policy.Removals) error {
	return r.useStorage("save", func() { r.fixture.api.removals = maps.Clone(removals) })
}

func (r *replica) useStorage(verb string, effect func()) error {
	var refusal error
	crashed := r.call(verb+" removals", func() {
		if r.fixture.api.forbidden == "removals" {
			refusal = errors.New("forbidden")
		} else {
			effect()
		}
	})
	return errors.Join(crashed, refusal)
}

// Event makes a replica an event recorder, as far as rotation uses one.
func (r *replica) Event(object runtime.Object, _, reason, message string) {
	r.fixture.locked(func() {
		r.fixture.api.events = append(r.fixture.api.events, fmt.Sprintf("%s %s: %s", reason, object.(*corev1.Node).Name, message))
	})
}
