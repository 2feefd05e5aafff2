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
	// serviceAccount is empty if the component does not act as its pod's ServiceAccount.
	serviceAccount string
	created        int64

	// runningReplicas counts its running pods. notRunningReason says why its newest pod is not running, or is empty.
	runningReplicas  int
	notRunningReason string

	// denied are the permissions that it needs and lacks.
	denied listResult[permission]
	// groups are the IDs that an autoscaler lists in its status ConfigMap.
	groups listResult[string]
}

func componentsIn(workload ref, pod *corev1.Pod) []*component {
	var components []*component
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if c := componentIn(&containers[i]); c != nil {
				c.workload, c.created = workload, pod.CreationTimestamp.Unix()
				if _, elsewhere := c.flags["kubeconfig"]; !elsewhere && !cluster.IsMirrorPod(pod) {
					c.serviceAccount = cmp.Or(pod.Spec.ServiceAccountName, "default")
				}
				if c.notRunningReason = whyNotRunning(pod, containers[i].Name); c.notRunningReason == "" {
					c.runningReplicas = 1
				}
				components = append(components, c)
			}
		}
	}
	sidecar := slices.ContainsFunc(components, func(c *component) bool { return !c.isAutoscaler })
	for _, c := range components {
		c.hasSidecar = sidecar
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
		for _, c := range componentsIn(ref{"Deployment", d.Namespace, d.Name}, &corev1.Pod{Spec: d.Spec.Template.Spec}) {
			c.notRunningReason = "it has no pod"
			found[key{c.workload, c.isAutoscaler}] = c
		}
	}
	for _, pod := range s.pods.items {
		for _, c := range pod.components {
			k := key{c.workload, c.isAutoscaler}
			if other := found[k]; other != nil {
				if other.created > c.created {
					c, other = other, c
				}
				c.runningReplicas += other.runningReplicas
			}
			found[k] = c
		}
	}

	for _, c := range found {
		if !c.isAutoscaler {
			s.nodeweirs = append(s.nodeweirs, c)
		} else if slices.Contains([]string{"aws", "gce", externalProvider, unknownValue}, c.provider()) {
			s.autoscalers = append(s.autoscalers, c)
		}
	}
	slices.SortFunc(s.nodeweirs, highestScoreFirst)
	slices.SortFunc(s.autoscalers, highestScoreFirst)
}

func highestScoreFirst(a, b *component) int {
	return cmp.Or(cmp.Compare(b.nodeweirScore(), a.nodeweirScore()), cmp.Compare(a.workload.String(), b.workload.String()))
}

// nodeweirScore ranks how certain it is that an autoscaler is meant to use nodeweir.
func (c *component) nodeweirScore() int {
	switch {
	case c.hasSidecar:
		return 2
	case c.provider() == externalProvider, slices.Contains(c.expanders(), "grpc"):
		return 1
	}
	return 0
}

func (s *snapshot) inspectComponents(ctx context.Context, client kubernetes.Interface) {
	var requests errgroup.Group
	requests.SetLimit(concurrentRequests)
	for _, c := range slices.Concat(s.autoscalers, s.nodeweirs) {
		requests.Go(func() error {
			c.denied = deniedPermissions(ctx, client, c, c.neededPermissions(s.status.Pools))
			if c.isAutoscaler && len(s.autoscalers) > 1 {
				c.groups = groupsOf(ctx, client, c)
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

func (c *component) release() (*version.Version, error) {
	release, err := version.ParseGeneric(c.tag)
	if err != nil || release.Major() != 1 {
		return nil, fmt.Errorf("the image tag %q of %s is not a release number, so its version is unknown", c.tag, c.workload)
	}
	return release, nil
}
