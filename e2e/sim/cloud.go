// Package sim is the part of the cloud simulators that both clouds share: a fleet of groups
// that launch and terminate instances over time, and faults to inject into API calls. Its
// subpackages put one cloud's HTTP API in front of it.
package sim

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/config"
)

// ClusterName is the cluster that a simulated cloud's discovery selects.
const ClusterName = "simulated"

// Cloud is a simulated cloud, listening on loopback.
type Cloud interface {
	// Name is "aws" or "gce".
	Name() string
	Fleet() *Fleet
	Faults() *Faults
	// AddGroup creates a group that discovery finds, known to the fleet by
	// spec.Name, and returns the ID that the autoscaler knows it by.
	AddGroup(spec Spec) string
	// Node is what the kubelet of an instance would register: provider ID, the
	// cloud's labels, the group's declared labels and taints, and the machine's real size.
	Node(instance Instance) *corev1.Node
	// Config selects every group that AddGroup made.
	Config() config.Cloud
	// ConfigYAML is Config as one item of a config file's `clouds`, on one line.
	ConfigYAML() string
	// Env keeps an SDK on loopback: dummy credentials and no metadata server.
	Env() []string
	Close()
}

// Spec describes a group in terms that both clouds have.
type Spec struct {
	Name string
	// Min and Max are set on the group where the cloud has such bounds.
	Min, Max int
	// Size is the number of instances that are running from the start.
	Size int
	// Zones are suffixes such as "a", the default.
	Zones []string
	// CPUs picks a general-purpose type with 4 GiB a CPU: 2, the default, 4 or 8.
	CPUs int
	Spot bool
	// Managed makes it an EKS managed node group, or gives it a kube-env with
	// the kubelet's reservations, so that its template can be nearly exact.
	Managed bool
	// Cluster is the cluster that the group is tagged for, where the cloud has
	// such tags. The default is ClusterName.
	Cluster string

	// Labels, Taints and Resources are declared by tag or in kube-env.
	Labels    map[string]string
	Taints    []corev1.Taint
	Resources corev1.ResourceList
}
