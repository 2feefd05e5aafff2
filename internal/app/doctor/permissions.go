package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

// firstRequiringDRA is the autoscaler's first minor release that cannot start without resource.k8s.io.
const firstRequiringDRA = 35

// An impact is how bad a problem is, and what it causes.
type impact struct {
	severity Severity
	effect   string
}

// A permission is one verb on one resource, written as kubectl auth can-i takes it.
type permission struct {
	verb, resource  string
	namespace, name string
	impact          impact
}

// ifDenied returns a permission for each verb on each resource. Each has this impact if it is denied.
func (i impact) ifDenied(verbs string, in ref, resources ...string) []permission {
	var permissions []permission
	for _, resource := range resources {
		for verb := range strings.FieldsSeq(verbs) {
			permissions = append(permissions, permission{verb, resource, in.namespace, in.name, i})
		}
	}
	return permissions
}

// clusterWide stands for every object in every namespace.
var clusterWide ref

// schedulerInputs are watched by both components, since both run the scheduler's filters.
var schedulerInputs = []string{
	"pods", "nodes", "namespaces", "persistentvolumeclaims", "persistentvolumes", "daemonsets.apps",
	"storageclasses.storage.k8s.io", "csinodes.storage.k8s.io", "csidrivers.storage.k8s.io",
	"csistoragecapacities.storage.k8s.io", "volumeattachments.storage.k8s.io",
}

func (c *component) neededPermissions(pools []status.Pool) []permission {
	if !c.isAutoscaler {
		namespace := c.flags.valueOr("namespace", c.flags.valueOr("n", unknownValue))
		if namespace == unknownValue {
			namespace = c.workload.namespace
		}
		if len(c.flags["expander-only"]) > 0 && !c.flags.isSetTo("expander-only", false) {
			return nodeweirPermissions(namespace)
		}
		permissions := slices.Concat(nodeweirPermissions(namespace), providerPermissions(namespace))
		if slices.ContainsFunc(pools, func(pool status.Pool) bool { return pool.DrainsNodes }) {
			permissions = append(permissions, drainPermissions(namespace)...)
		}
		return permissions
	}
	neverStarts := impact{Blocks, "the autoscaler never gets to its first loop"}
	permissions := slices.Concat(
		neverStarts.ifDenied("list watch", clusterWide, schedulerInputs...),
		neverStarts.ifDenied("list watch", clusterWide,
			"services", "replicationcontrollers", "replicasets.apps", "statefulsets.apps", "jobs.batch", "poddisruptionbudgets.policy"),
		impact{Blocks, "the autoscaler cannot taint a node, so it removes none"}.ifDenied("update", clusterWide, "nodes"),
		impact{Blocks, "the autoscaler cannot drain a node, so it removes only empty ones"}.ifDenied("create", clusterWide, "pods/eviction"),
	)
	if release, err := c.release(); err == nil && release.Minor() >= firstRequiringDRA {
		permissions = append(permissions, neverStarts.ifDenied("list watch", clusterWide,
			"resourceslices.resource.k8s.io", "resourceclaims.resource.k8s.io", "deviceclasses.resource.k8s.io")...)
	}
	if lease, elects := c.lease(); elects {
		permissions = append(permissions, neverStarts.ifDenied("get update", lease, "leases.coordination.k8s.io")...)
	}
	return permissions
}

func nodeweirPermissions(namespace string) []permission {
	named := func(name string) ref { return ref{namespace: namespace, name: name} }
	return slices.Concat(
		impact{Wastes, "the guard allows every scale-up"}.ifDenied("list watch", clusterWide, schedulerInputs...),
		impact{Warning, "pods get no Event when the guard holds them"}.ifDenied("create patch", clusterWide, "events"),
		impact{Warning, "nodeweir cannot make the ConfigMaps for its status and templates"}.ifDenied("create", named(""), "configmaps"),
		impact{Warning, "learned templates are lost at each restart"}.ifDenied("get update", named(state.TemplatesName), "configmaps"),
		impact{Warning, "nodeweir's commands cannot see its state"}.ifDenied("get update", named(state.StatusName), "configmaps"),
		impact{Warning, "nodeweir pause has no effect"}.ifDenied("get", named(state.PauseName), "configmaps"),
	)
}

func providerPermissions(namespace string) []permission {
	noDemand := impact{Warning, "no node is added for a pod that fits only a pool that the autoscaler misjudges"}
	return slices.Concat(
		noDemand.ifDenied("list", clusterWide, "events"),
		noDemand.ifDenied("get", ref{namespace: namespace}, "pods"),
		noDemand.ifDenied("get update", ref{namespace: namespace, name: state.DemandName}, "configmaps"),
	)
}

// drainPermissions are what maxNodeAge and consolidateAfter need.
func drainPermissions(namespace string) []permission {
	const leases = "leases.coordination.k8s.io"
	noDrain := impact{Wastes, "maxNodeAge and consolidateAfter replace no node"}
	return slices.Concat(
		noDrain.ifDenied("create", ref{namespace: namespace}, leases),
		noDrain.ifDenied("get update", ref{namespace: namespace, name: disruption.LeaseName}, leases),
		noDrain.ifDenied("patch", clusterWide, "nodes"),
		noDrain.ifDenied("create", clusterWide, "pods/eviction"),
		noDrain.ifDenied("list", clusterWide, "poddisruptionbudgets.policy"),
		impact{Wastes, "maxNodeAge and consolidateAfter replace no node that runs a pod of theirs"}.ifDenied("get", clusterWide,
			"replicasets.apps", "statefulsets.apps", "jobs.batch", "replicationcontrollers"),
	)
}

// deniedPermissions asks the API server with SubjectAccessReviews, which store nothing.
func deniedPermissions(ctx context.Context, client kubernetes.Interface, c *component, needed []permission) listResult[permission] {
	if c.serviceAccount == "" {
		return listResult[permission]{err: fmt.Errorf("%s uses a kubeconfig and not its ServiceAccount, so its permissions are unknown", c.workload)}
	}
	permissions := slices.DeleteFunc(needed, func(perm permission) bool { return perm.namespace == unknownValue || perm.name == unknownValue })
	allowed := make([]bool, len(permissions))
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(concurrentRequests)
	for i, perm := range permissions {
		requests.Go(func() error {
			review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, perm.review(c), metav1.CreateOptions{})
			allowed[i] = err == nil && review.Status.Allowed
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return listResult[permission]{err: fmt.Errorf("cannot review the permissions of ServiceAccounts: %w", err)}
	}
	var denied listResult[permission]
	for i, perm := range permissions {
		if !allowed[i] {
			denied.items = append(denied.items, perm)
		}
	}
	return denied
}

func (perm permission) review(c *component) *authorizationv1.SubjectAccessReview {
	resource, subresource, _ := strings.Cut(perm.resource, "/")
	resource, group, _ := strings.Cut(resource, ".")
	return &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:   serviceaccount.MakeUsername(c.workload.namespace, c.serviceAccount),
		Groups: append(serviceaccount.MakeGroupNames(c.workload.namespace), user.AllAuthenticated),
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: perm.verb, Group: group, Resource: resource, Subresource: subresource, Namespace: perm.namespace, Name: perm.name,
		},
	}}
}

func (perm permission) object() string {
	switch {
	case perm.name != "":
		return fmt.Sprintf("%s named %s in namespace %s", perm.resource, perm.name, perm.namespace)
	case perm.namespace != "":
		return fmt.Sprintf("%s in namespace %s", perm.resource, perm.namespace)
	}
	return perm.resource
}

func kubernetesPermissions(s *snapshot) ([]Finding, error) {
	ca, err := s.autoscaler()
	components := s.nodeweirs
	if ca != nil {
		components = append([]*component{ca}, components...)
	}
	var findings []Finding
	for _, c := range components {
		err = cmp.Or(err, c.denied.err)
		findings = append(findings, c.permissionFindings()...)
	}
	return findings, err
}

// permissionFindings returns a finding for each impact and set of denied verbs.
func (c *component) permissionFindings() []Finding {
	type object struct {
		impact impact
		name   string
	}
	type verbs struct {
		impact impact
		text   string
	}
	var verbsByObject phrase.Grouping[object]
	for _, perm := range c.denied.items {
		verbsByObject.Add(object{perm.impact, perm.object()}, perm.verb)
	}
	var objectsByVerbs phrase.Grouping[verbs]
	for o, denied := range verbsByObject.All() {
		objectsByVerbs.Add(verbs{o.impact, strings.Join(denied, " or ")}, o.name)
	}
	var findings []Finding
	for v, objects := range objectsByVerbs.All() {
		findings = append(findings, Finding{
			Severity: v.impact.severity, Object: ref{"ServiceAccount", c.workload.namespace, c.serviceAccount}.String(),
			Problem: fmt.Sprintf("it may not %s %s", v.text, strings.Join(objects, ", ")),
			Effect:  v.impact.effect, Fix: fmt.Sprintf("grant that in a role that is bound to it; %s runs as it", c.workload),
		})
	}
	return findings
}
