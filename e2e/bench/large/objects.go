// Package large makes clusters of thousands of nodes for benchmarks, and serves
// them from memory, since etcd would take many minutes to fill.
package large

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
)

// Of the pods on each node, a few are those of DaemonSets.
const (
	podsPerNode = 30
	daemonSets  = 4
)

// Zones are those that the nodes are spread over.
var Zones = []string{"a", "b", "c"}

var lastWeek = metav1.NewTime(time.Now().Add(-7 * 24 * time.Hour))

// Node is the i-th node: 16 CPUs, about half of them free once it has its pods.
func Node(i int) *corev1.Node {
	node := ct.Node(fmt.Sprint("node-", i))
	node.CreationTimestamp = lastWeek
	node.Labels[corev1.LabelTopologyZone] = Zones[i%len(Zones)]
	node.Labels[corev1.LabelOSStable] = "linux"
	for label := range 15 {
		node.Labels[fmt.Sprint("node.example.com/label-", label)] = "general-purpose"
	}
	node.Status.Capacity = ct.Resources("cpu", "16", "memory", "64Gi", "pods", "110", "ephemeral-storage", "100Gi")
	node.Status.Allocatable = ct.Resources("cpu", "15890m", "memory", "60Gi", "pods", "110", "ephemeral-storage", "89Gi")
	for image := range 25 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("images.example.com/team/app-%d@sha256:%064d", image, image)}, SizeBytes: 1 << 27,
		})
	}
	return node
}

// Workload makes the replicas of one Deployment.
type Workload struct {
	name     string
	template *corev1.Pod
}

// NewWorkload has pods as Deployments really make them: two containers with
// environment variables, probes and mounts, and the fields that the API server adds.
func NewWorkload(name string, milliCPU, mebibytes int) Workload {
	pod := ct.Pod("")
	pod.GenerateName = name + "-7c9f8d6b5-"
	pod.Labels = map[string]string{"app": name, "pod-template-hash": "7c9f8d6b5", "team": "platform", "version": "v1.42.0"}
	pod.Annotations = map[string]string{"checksum/config": strings.Repeat("f", 64), "prometheus.io/scrape": "true", "prometheus.io/port": "9090"}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name + "-7c9f8d6b5", UID: uuid.NewUUID(), Controller: new(true)}}
	pod.ManagedFields = []metav1.ManagedFieldsEntry{{
		Manager: "kube-controller-manager", Operation: metav1.ManagedFieldsOperationUpdate, FieldsType: "FieldsV1",
		FieldsV1: metav1.NewFieldsV1("{" + strings.Repeat(`"f:field":{},`, 200) + `".":{}}`),
	}}
	pod.Spec = corev1.PodSpec{
		Containers: []corev1.Container{container("app", milliCPU-50, mebibytes-64, 12), container("proxy", 50, 64, 4)},
		Volumes: []corev1.Volume{
			{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}},
			{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
			{Name: "token", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
				{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
			}}}},
		},
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
		Tolerations: []corev1.Toleration{
			{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))},
			{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))},
		},
		ServiceAccountName: name, SchedulerName: corev1.DefaultSchedulerName, RestartPolicy: corev1.RestartPolicyAlways, Priority: new(int32),
	}
	return Workload{name, pod}
}

func container(name string, milliCPU, mebibytes, envVars int) corev1.Container {
	requests := ct.Resources("cpu", fmt.Sprint(milliCPU, "m"), "memory", fmt.Sprint(mebibytes, "Mi"))
	probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt32(8080)}}, PeriodSeconds: 10}
	c := corev1.Container{
		Name: name, Image: "images.example.com/team/" + name + ":v1.42.0", Args: []string{"--config=/etc/config/app.yaml", "--log-format=json"},
		Ports:         []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}},
		Resources:     corev1.ResourceRequirements{Requests: requests, Limits: requests},
		LivenessProbe: probe, ReadinessProbe: probe,
		SecurityContext: &corev1.SecurityContext{RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false)},
	}
	for _, volume := range []string{"config", "scratch", "token"} {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: "/var/run/example.com/" + volume})
	}
	for i := range envVars {
		c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprint("APP_SETTING_", i), Value: fmt.Sprintf("https://service-%d.internal.example.com", i)})
	}
	return c
}

// SpreadOver makes the replicas spread evenly over a label's values. Call it before making any.
func (w Workload) SpreadOver(label string) {
	w.template.Spec.TopologySpreadConstraints = append(w.template.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
		MaxSkew: 1, TopologyKey: label, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: w.selector(),
	})
}

// AddAntiAffinity forbids two replicas on one node. Call it before making any.
func (w Workload) AddAntiAffinity() {
	w.template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: w.selector()}},
	}}
}

func (w Workload) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": w.name}}
}

// Pending is a new replica that has no node.
func (w Workload) Pending() *corev1.Pod {
	pod := *w.template
	pod.UID = uuid.NewUUID()
	pod.Name = pod.GenerateName + string(pod.UID[:13])
	return &pod
}

// Running is a new replica on a node.
func (w Workload) Running(node string) *corev1.Pod {
	pod := ct.On(node, w.Pending())
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: lastWeek})
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, ImageID: c.Image, ContainerID: string(pod.UID), Ready: true,
			State:     corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: lastWeek}},
			Resources: &c.Resources, AllocatedResources: c.Resources.Requests,
		})
	}
	return pod
}

// Cluster is nodes and the pods that run on them.
type Cluster struct {
	Nodes      []*corev1.Node
	Pods       []*corev1.Pod
	Workloads  []Workload
	DaemonSets []*appsv1.DaemonSet
}

// New makes a cluster whose workloads have about a hundred replicas each. One
// in twenty keeps its replicas on different nodes.
func New(r *rand.Rand, nodes int) Cluster {
	var c Cluster
	for i := range max(1, nodes*podsPerNode/100) {
		workload := NewWorkload(fmt.Sprint("service-", i), 200+r.IntN(150), 256+r.IntN(1024))
		if i%20 == 19 {
			workload.AddAntiAffinity()
		}
		c.Workloads = append(c.Workloads, workload)
	}
	var agents []Workload
	for i := range daemonSets {
		set := ct.DaemonSet(fmt.Sprint("agent-", i))
		agent := NewWorkload(set.Name, 100, 200)
		set.Spec.Template.Spec = ct.OwnedBy(set, agent.template).Spec
		c.DaemonSets, agents = append(c.DaemonSets, set), append(agents, agent)
	}
	for i := range nodes {
		node := Node(i)
		c.Nodes = append(c.Nodes, node)
		for _, agent := range agents {
			c.Pods = append(c.Pods, agent.Running(node.Name))
		}
		for range podsPerNode - daemonSets {
			c.Pods = append(c.Pods, c.Workloads[r.IntN(len(c.Workloads))].Running(node.Name))
		}
	}
	return c
}
