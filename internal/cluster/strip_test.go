package cluster_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
)

func TestStripPodKeepsItsRequests(t *testing.T) {
	for name, adjust := range map[string]func(*corev1.Pod){
		"plain": func(*corev1.Pod) {},
		"sidecar": func(p *corev1.Pod) {
			p.Spec.InitContainers = ct.Pod("", "cpu", "2").Spec.Containers
			p.Spec.InitContainers[0].Name, p.Spec.InitContainers[0].RestartPolicy = "sidecar", new(corev1.ContainerRestartPolicyAlways)
		},
		"overhead": func(p *corev1.Pod) { p.Spec.Overhead = ct.Resources("memory", "120Mi") },
		"pod-level": func(p *corev1.Pod) {
			p.Spec.Resources = &corev1.ResourceRequirements{Requests: ct.Resources("cpu", "4")}
		},
		"shrinking in place": func(p *corev1.Pod) {
			p.Status.ContainerStatuses[0].Resources.Requests = ct.Resources("cpu", "3")
		},
	} {
		pod := ct.Mounting(ct.On("n", ct.Pod("p", "cpu", "1")), "data")
		pod.Annotations = map[string]string{"config": "secret", cluster.OptOutAnnotation: "false"}
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "TOKEN", Value: "secret"}}
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 1}, {ContainerPort: 2, HostPort: 2}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "secret"}}})
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", Resources: pod.Spec.Containers[0].Resources.DeepCopy()}}
		adjust(pod)

		stripped := pod.DeepCopy()
		cluster.StripPod(stripped)
		options := resourcehelper.PodResourcesOptions{UseStatusResources: true}
		if diff := cmp.Diff(resourcehelper.PodRequests(pod, options), resourcehelper.PodRequests(stripped, options)); diff != "" {
			t.Errorf("%s: the requests changed: %s", name, diff)
		}
		if len(stripped.Spec.Containers[0].Ports) != 1 || len(cluster.ClaimNames(stripped)) != 1 || len(stripped.Annotations) != 1 || strings.Contains(stripped.String(), ":secret") {
			t.Errorf("%s: want the host port, the claim and one annotation, and no more: %v", name, stripped)
		}
		again := stripped.DeepCopy()
		if cluster.StripPod(again); !cmp.Equal(stripped, again) {
			t.Errorf("%s: stripping twice differs: %s", name, cmp.Diff(stripped, again))
		}
	}
}
