package disruption_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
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

// api is what the model API server keeps, besides nodes and pods. A real one
// cannot run on a virtual clock.
type api struct {
	lease  *coordinationv1.Lease
	ledger policy.Removals
	events []string
	// marked is when each node was last marked for removal.
	marked map[string]time.Time
	paused bool
	// forbidden is a resource, "eviction" or "ledger", that may not be touched.
	forbidden string
}

func (a *api) mark(node string) {
	if a.marked == nil {
		a.marked = map[string]time.Time{}
	}
	a.marked[node] = time.Now()
}

func (w *world) serve(action clienttesting.Action) (runtime.Object, error) {
	resource := action.GetResource().GroupResource()
	if forbidden := w.api.forbidden; forbidden != "" && (forbidden == resource.Resource || forbidden == action.GetSubresource()) {
		return nil, apierrors.NewForbidden(resource, "", errors.New("no such right"))
	}
	switch action.GetVerb() + " " + resource.Resource {
	case "get leases", "create leases", "update leases":
		return w.serveLease(action)
	case "patch nodes":
		return w.patchNode(action.(clienttesting.PatchAction))
	case "list pods":
		node, _ := action.(clienttesting.ListAction).GetListRestrictions().Fields.RequiresExactMatch("spec.nodeName")
		list := &corev1.PodList{}
		for _, pod := range w.PodsOn(node) {
			list.Items = append(list.Items, *w.pods[pod.Name])
		}
		return list, nil
	case "create pods":
		return nil, w.evict(w.pods[action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction).Name])
	case "list poddisruptionbudgets":
		return w.budgets(), nil
	case "get replicasets":
		if name := action.(clienttesting.GetAction).GetName(); w.apps[name] != nil {
			return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: action.GetNamespace(), Name: name}}, nil
		}
	}
	return nil, apierrors.NewNotFound(resource, "")
}

func (w *world) serveLease(action clienttesting.Action) (runtime.Object, error) {
	resource, stored := action.GetResource().GroupResource(), w.api.lease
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
	w.serial++
	lease.ResourceVersion, w.api.lease = strconv.Itoa(w.serial), lease
	return lease.DeepCopy(), nil
}

func (w *world) patchNode(action clienttesting.PatchAction) (runtime.Object, error) {
	resource, old, node := action.GetResource().GroupResource(), w.nodes[action.GetName()], &corev1.Node{}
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
	if cluster.IsRotating(node) && !cluster.IsRotating(old) {
		w.api.mark(node.Name)
	}
	w.putNode(node)
	return node, nil
}

func (w *world) disruptionsAllowed(name string) int32 {
	a, ready := w.apps[name], 0
	for _, pod := range w.livePods(name) {
		if pod.Status.StartTime != nil && time.Since(pod.Status.StartTime.Time) >= a.startup {
			ready++
		}
	}
	if a.frozen || a.budgeted && ready < a.replicas {
		return 0
	}
	return 1
}

func (w *world) budgets() *policyv1.PodDisruptionBudgetList {
	list := &policyv1.PodDisruptionBudgetList{}
	for name, a := range w.apps {
		if a.budgeted || a.frozen {
			list.Items = append(list.Items, policyv1.PodDisruptionBudget{
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}},
				Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: w.disruptionsAllowed(name)},
			})
		}
	}
	return list
}

func (w *world) evict(pod *corev1.Pod) error {
	if pod == nil {
		return apierrors.NewNotFound(corev1.Resource("pods"), "")
	}
	if w.disruptionsAllowed(pod.Labels["app"]) == 0 {
		return apierrors.NewTooManyRequests("it would violate the pod's disruption budget", 0)
	}
	node := w.nodes[pod.Spec.NodeName]
	w.disturbed(node)
	w.evictions = append(w.evictions, w.happening(node))
	w.terminate(pod)
	return nil
}

// Load and Save make a replica a policy.Memory.
func (r *replica) Load(context.Context) (ledger policy.Removals, err error) {
	err = r.useLedger("load", func() { ledger = maps.Clone(r.world.api.ledger) })
	return ledger, err
}

func (r *replica) Save(_ context.Context, ledger policy.Removals) error {
	return r.useLedger("save", func() { r.world.api.ledger = maps.Clone(ledger) })
}

func (r *replica) useLedger(verb string, effect func()) error {
	var refusal error
	dead := r.call(verb+" ledger", func() {
		if r.world.api.forbidden == "ledger" {
			refusal = errors.New("forbidden")
		} else {
			effect()
		}
	})
	return errors.Join(dead, refusal)
}

// Event makes a replica an event recorder, as far as rotation uses one.
func (r *replica) Event(object runtime.Object, _, reason, message string) {
	r.world.locked(func() {
		r.world.api.events = append(r.world.api.events, fmt.Sprintf("%s %s: %s", reason, object.(*corev1.Node).Name, message))
	})
}
