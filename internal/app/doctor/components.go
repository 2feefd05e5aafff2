package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

const externalProvider = "externalgrpc"

var (
	autoscalerName = regexp.MustCompile(`(^|-)cluster-autoscaler(-(amd64|arm64|s390x|fips))?$`)

	errNoAutoscaler = errors.New("no Cluster Autoscaler for AWS, GCE or nodeweir runs in this cluster's pods")
)

// A component is one installation of Cluster Autoscaler or of nodeweir serve.
type component struct {
	workload     ref
	isAutoscaler bool
	// hasSidecar is set for an autoscaler with a nodeweir in its pod.
	hasSidecar bool
	tag        string
	flags      flags
	// account is empty if the component does not act as its pod's ServiceAccount.
	account string
	created int64

	// running counts its pods that run, and notRunning says why another does not.
	running    int
	notRunning string

	// denied are the permissions that it needs and lacks.
	denied listResult[permission]
	// groups are the IDs that an autoscaler lists in its status ConfigMap.
	groups listResult[string]
}

func componentsIn(workload ref, pod *corev1.Pod) []*component {
	var components []*component
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if p := componentIn(&containers[i]); p != nil {
				p.workload, p.created = workload, pod.CreationTimestamp.Unix()
				if _, elsewhere := p.flags["kubeconfig"]; !elsewhere && !cluster.IsMirrorPod(pod) {
					p.account = cmp.Or(pod.Spec.ServiceAccountName, "default")
				}
				if p.notRunning = whyNotRunning(pod, containers[i].Name); p.notRunning == "" {
					p.running = 1
				}
				components = append(components, p)
			}
		}
	}
	sidecar := slices.ContainsFunc(components, func(p *component) bool { return !p.isAutoscaler })
	for _, p := range components {
		p.hasSidecar = sidecar
	}
	return components
}

// componentIn recognizes a component by the name of its image or its command.
func componentIn(container *corev1.Container) *component {
	image, _, _ := strings.Cut(container.Image, "@")
	name, tag, _ := strings.Cut(path.Base(image), ":")
	command := ""
	if len(container.Command) > 0 {
		command = path.Base(container.Command[0])
	}
	isAutoscaler := autoscalerName.MatchString(name) || autoscalerName.MatchString(command)
	if !isAutoscaler && name != "nodeweir" && command != "nodeweir" {
		return nil
	}
	words := commandLine(container)
	if !isAutoscaler && !slices.Contains(words, "serve") {
		return nil
	}
	return &component{isAutoscaler: isAutoscaler, tag: tag, flags: parseFlags(words)}
}

func whyNotRunning(pod *corev1.Pod, container string) string {
	for _, state := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch {
		case state.Name != container:
		case state.State.Waiting != nil:
			return "container " + container + " is waiting: " + state.State.Waiting.Reason
		case state.State.Terminated != nil:
			return "container " + container + " has exited: " + state.State.Terminated.Reason
		default:
			return ""
		}
	}
	if pod.Status.Phase != corev1.PodRunning {
		return "its pod has not started"
	}
	return ""
}

// findComponents makes one component for each workload. The newest pod supplies its flags.
func (s *snapshot) findComponents() {
	type key struct {
		workload     ref
		isAutoscaler bool
	}
	found := map[key]*component{}
	for _, d := range s.deployments.items {
		if ptr.Deref(d.Spec.Replicas, 1) == 0 {
			continue
		}
		for _, p := range componentsIn(ref{"Deployment", d.Namespace, d.Name}, &corev1.Pod{Spec: d.Spec.Template.Spec}) {
			p.notRunning = "it has no pod"
			found[key{p.workload, p.isAutoscaler}] = p
		}
	}
	for _, pod := range s.pods.items {
		for _, p := range pod.components {
			k := key{p.workload, p.isAutoscaler}
			if other := found[k]; other != nil {
				if other.created > p.created {
					p, other = other, p
				}
				p.running += other.running
			}
			found[k] = p
		}
	}

	for _, p := range found {
		if !p.isAutoscaler {
			s.nodeweirs = append(s.nodeweirs, p)
		} else if slices.Contains([]string{"aws", "gce", externalProvider, unknown}, p.provider()) {
			s.autoscalers = append(s.autoscalers, p)
		}
	}
	slices.SortFunc(s.nodeweirs, highestScoreFirst)
	slices.SortFunc(s.autoscalers, highestScoreFirst)
}

func highestScoreFirst(a, b *component) int {
	return cmp.Or(cmp.Compare(b.nodeweirScore(), a.nodeweirScore()), cmp.Compare(a.workload.String(), b.workload.String()))
}

// nodeweirScore ranks how certain it is that an autoscaler is meant to use nodeweir.
func (p *component) nodeweirScore() int {
	switch {
	case p.hasSidecar:
		return 2
	case p.provider() == externalProvider, slices.Contains(p.expanders(), "grpc"):
		return 1
	}
	return 0
}

func (s *snapshot) inspectComponents(ctx context.Context, client kubernetes.Interface) {
	var requests errgroup.Group
	requests.SetLimit(concurrentRequests)
	for _, p := range slices.Concat(s.autoscalers, s.nodeweirs) {
		requests.Go(func() error {
			p.denied = deniedPermissions(ctx, client, p, p.neededPermissions(s.status.Pools))
			if p.isAutoscaler && len(s.autoscalers) > 1 {
				p.groups = groupsOf(ctx, client, p)
			}
			return nil
		})
	}
	_ = requests.Wait() // Each error is stored with its component.
}

// autoscaler returns the one that nodeweir serves, or would serve once installed.
func (s *snapshot) autoscaler() (*component, error) {
	if s.pods.err != nil {
		return nil, s.pods.err
	}
	if len(s.autoscalers) == 0 {
		return nil, errNoAutoscaler
	}
	return s.autoscalers[0], nil
}

func (s *snapshot) autoscalerRelease() (*component, *version.Version, error) {
	ca, err := s.autoscaler()
	if err != nil {
		return nil, nil, err
	}
	release, err := ca.release()
	return ca, release, err
}

func (p *component) release() (*version.Version, error) {
	release, err := version.ParseGeneric(p.tag)
	if err != nil || release.Major() != 1 {
		return nil, fmt.Errorf("the image tag %q of %s is not a release number, so its version is unknown", p.tag, p.workload)
	}
	return release, nil
}
