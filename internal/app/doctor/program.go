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

// A program is one installation of Cluster Autoscaler or of nodeweir serve.
type program struct {
	workload     ref
	isAutoscaler bool
	// hasSidecar is set for an autoscaler with a nodeweir in its pod.
	hasSidecar bool
	tag        string
	flags      flags
	// account is empty if the program does not act as its pod's ServiceAccount.
	account string
	created int64

	// running counts its pods that run, and trouble says why another does not.
	running int
	trouble string

	// denied are the rights that it needs and lacks.
	denied listing[right]
	// groups are the IDs that an autoscaler lists in its status ConfigMap.
	groups listing[string]
}

func programsIn(workload ref, pod *corev1.Pod) []*program {
	var programs []*program
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if p := programIn(&containers[i]); p != nil {
				p.workload, p.created = workload, pod.CreationTimestamp.Unix()
				if _, elsewhere := p.flags["kubeconfig"]; !elsewhere && !cluster.IsMirrorPod(pod) {
					p.account = cmp.Or(pod.Spec.ServiceAccountName, "default")
				}
				if p.trouble = troubleOf(pod, containers[i].Name); p.trouble == "" {
					p.running = 1
				}
				programs = append(programs, p)
			}
		}
	}
	sidecar := slices.ContainsFunc(programs, func(p *program) bool { return !p.isAutoscaler })
	for _, p := range programs {
		p.hasSidecar = sidecar
	}
	return programs
}

// programIn knows a program by its image's name or its command's.
func programIn(container *corev1.Container) *program {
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
	return &program{isAutoscaler: isAutoscaler, tag: tag, flags: parseFlags(words)}
}

func troubleOf(pod *corev1.Pod, container string) string {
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

// findPrograms sums the pods of each installation up in its newest.
func (s *survey) findPrograms() {
	type key struct {
		workload     ref
		isAutoscaler bool
	}
	found := map[key]*program{}
	for _, d := range s.deployments.items {
		if ptr.Deref(d.Spec.Replicas, 1) == 0 {
			continue
		}
		for _, p := range programsIn(ref{"Deployment", d.Namespace, d.Name}, &corev1.Pod{Spec: d.Spec.Template.Spec}) {
			p.trouble = "it has no pod"
			found[key{p.workload, p.isAutoscaler}] = p
		}
	}
	for _, pod := range s.pods.items {
		for _, p := range pod.programs {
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
	slices.SortFunc(s.nodeweirs, closestFirst)
	slices.SortFunc(s.autoscalers, closestFirst)
}

func closestFirst(a, b *program) int {
	return cmp.Or(cmp.Compare(b.closeness(), a.closeness()), cmp.Compare(a.workload.String(), b.workload.String()))
}

// closeness is how sure it is that an autoscaler is meant to use nodeweir.
func (p *program) closeness() int {
	switch {
	case p.hasSidecar:
		return 2
	case p.provider() == externalProvider, slices.Contains(p.expanders(), "grpc"):
		return 1
	}
	return 0
}

func (s *survey) askAboutPrograms(ctx context.Context, client kubernetes.Interface) {
	var asking errgroup.Group
	asking.SetLimit(concurrentRequests)
	for _, p := range slices.Concat(s.autoscalers, s.nodeweirs) {
		asking.Go(func() error {
			p.denied = deniedRights(ctx, client, p)
			if p.isAutoscaler && len(s.autoscalers) > 1 {
				p.groups = groupsOf(ctx, client, p)
			}
			return nil
		})
	}
	_ = asking.Wait() // Each keeps its own error.
}

// autoscaler is the one that nodeweir serves, or would.
func (s *survey) autoscaler() (*program, error) {
	if s.pods.err != nil {
		return nil, s.pods.err
	}
	if len(s.autoscalers) == 0 {
		return nil, errNoAutoscaler
	}
	return s.autoscalers[0], nil
}

func (p *program) release() (*version.Version, error) {
	release, err := version.ParseGeneric(p.tag)
	if err != nil || release.Major() != 1 {
		return nil, fmt.Errorf("the image tag %q of %s names no release", p.tag, p.workload)
	}
	return release, nil
}
