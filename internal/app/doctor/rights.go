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
)

// firstWatchingDevices is the autoscaler's first minor release that cannot start without resource.k8s.io.
const firstWatchingDevices = 35

// A loss is what follows from lacking a right.
type loss struct {
	severity Severity
	effect   string
}

// A right is one verb on one resource, written as kubectl auth can-i takes it.
type right struct {
	verb, resource  string
	namespace, name string
	loss            loss
}

func (l loss) without(verbs string, in ref, resources ...string) []right {
	var rights []right
	for _, resource := range resources {
		for verb := range strings.FieldsSeq(verbs) {
			rights = append(rights, right{verb, resource, in.namespace, in.name, l})
		}
	}
	return rights
}

// everywhere stands for every object in every namespace.
var everywhere ref

// schedulerInputs are watched by both programs, since both run the scheduler's filters.
var schedulerInputs = []string{
	"pods", "nodes", "namespaces", "persistentvolumeclaims", "persistentvolumes", "daemonsets.apps",
	"storageclasses.storage.k8s.io", "csinodes.storage.k8s.io", "csidrivers.storage.k8s.io",
	"csistoragecapacities.storage.k8s.io", "volumeattachments.storage.k8s.io",
}

func (p *program) neededRights() []right {
	if !p.isAutoscaler {
		namespace := p.flags.text("namespace", p.flags.text("n", unknown))
		if namespace == unknown {
			namespace = p.workload.namespace
		}
		return nodeweirRights(namespace)
	}
	stalls := loss{Blocks, "the autoscaler never gets to its first loop"}
	rights := slices.Concat(
		stalls.without("list watch", everywhere, schedulerInputs...),
		stalls.without("list watch", everywhere,
			"services", "replicationcontrollers", "replicasets.apps", "statefulsets.apps", "jobs.batch", "poddisruptionbudgets.policy"),
		loss{Blocks, "the autoscaler cannot taint a node, so it removes none"}.without("update", everywhere, "nodes"),
		loss{Blocks, "the autoscaler cannot drain a node, so it removes only empty ones"}.without("create", everywhere, "pods/eviction"),
	)
	if release, err := p.release(); err == nil && release.Minor() >= firstWatchingDevices {
		rights = append(rights, stalls.without("list watch", everywhere,
			"resourceslices.resource.k8s.io", "resourceclaims.resource.k8s.io", "deviceclasses.resource.k8s.io")...)
	}
	if lease, elects := p.lease(); elects {
		rights = append(rights, stalls.without("get update", lease, "leases.coordination.k8s.io")...)
	}
	return rights
}

func nodeweirRights(namespace string) []right {
	named := func(name string) ref { return ref{namespace: namespace, name: name} }
	return slices.Concat(
		loss{Wastes, "the guard lets every scale-up through"}.without("list watch", everywhere, schedulerInputs...),
		loss{Warning, "pods get no Event when the guard holds them"}.without("create patch", everywhere, "events"),
		loss{Warning, "nodeweir cannot make the ConfigMaps for its status and templates"}.without("create", named(""), "configmaps"),
		loss{Warning, "learned templates are lost at each restart"}.without("get update", named(state.TemplatesName), "configmaps"),
		loss{Warning, "nodeweir's commands cannot see its state"}.without("get update", named(state.StatusName), "configmaps"),
		loss{Warning, "nodeweir pause has no effect"}.without("get", named(state.PauseName), "configmaps"),
	)
}

// deniedRights asks the API server, whose reviews are answered and not stored.
func deniedRights(ctx context.Context, client kubernetes.Interface, p *program) listing[right] {
	if p.account == "" {
		return listing[right]{err: fmt.Errorf("%s acts by a kubeconfig, not as a ServiceAccount", p.workload)}
	}
	rights := slices.DeleteFunc(p.neededRights(), func(r right) bool { return r.namespace == unknown || r.name == unknown })
	allowed := make([]bool, len(rights))
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(concurrentRequests)
	for i, r := range rights {
		asking.Go(func() error {
			review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, r.review(p), metav1.CreateOptions{})
			allowed[i] = err == nil && review.Status.Allowed
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return listing[right]{err: fmt.Errorf("cannot review the rights of ServiceAccounts: %w", err)}
	}
	var denied listing[right]
	for i, r := range rights {
		if !allowed[i] {
			denied.items = append(denied.items, r)
		}
	}
	return denied
}

func (r right) review(p *program) *authorizationv1.SubjectAccessReview {
	resource, subresource, _ := strings.Cut(r.resource, "/")
	resource, group, _ := strings.Cut(resource, ".")
	return &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:   serviceaccount.MakeUsername(p.workload.namespace, p.account),
		Groups: append(serviceaccount.MakeGroupNames(p.workload.namespace), user.AllAuthenticated),
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: r.verb, Group: group, Resource: resource, Subresource: subresource, Namespace: r.namespace, Name: r.name,
		},
	}}
}

func (r right) object() string {
	switch {
	case r.name != "":
		return fmt.Sprintf("%s named %s in namespace %s", r.resource, r.name, r.namespace)
	case r.namespace != "":
		return fmt.Sprintf("%s in namespace %s", r.resource, r.namespace)
	}
	return r.resource
}

func kubernetesRights(s *survey) ([]Finding, error) {
	ca, err := s.autoscaler()
	programs := s.nodeweirs
	if ca != nil {
		programs = append([]*program{ca}, programs...)
	}
	var findings []Finding
	for _, p := range programs {
		err = cmp.Or(err, p.denied.err)
		findings = append(findings, p.rightsFindings()...)
	}
	return findings, err
}

// rightsFindings makes one for each effect, with the objects listed by their verbs.
func (p *program) rightsFindings() []Finding {
	type object struct {
		loss loss
		name string
	}
	type verbs struct {
		loss loss
		text string
	}
	var verbsByObject phrase.Grouping[object]
	for _, r := range p.denied.items {
		verbsByObject.Add(object{r.loss, r.object()}, r.verb)
	}
	var objectsByVerbs phrase.Grouping[verbs]
	for o, denied := range verbsByObject.All() {
		objectsByVerbs.Add(verbs{o.loss, strings.Join(denied, " or ")}, o.name)
	}
	var findings []Finding
	for v, objects := range objectsByVerbs.All() {
		findings = append(findings, Finding{
			Severity: v.loss.severity, Object: ref{"ServiceAccount", p.workload.namespace, p.account}.String(),
			Problem: fmt.Sprintf("it may not %s %s", v.text, strings.Join(objects, ", ")),
			Effect:  v.loss.effect, Fix: fmt.Sprintf("grant that in a role that is bound to it; %s runs as it", p.workload),
		})
	}
	return findings
}
