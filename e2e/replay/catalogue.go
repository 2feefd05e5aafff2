package replay

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// resources is an amount of CPU and memory.
type resources struct {
	milliCPU, memoryMiB int
}

func (r resources) plus(other resources) resources {
	return resources{r.milliCPU + other.milliCPU, r.memoryMiB + other.memoryMiB}
}

func (r resources) times(n int) resources { return resources{r.milliCPU * n, r.memoryMiB * n} }

// shareOf is the larger of the two shares that r takes of total.
func (r resources) shareOf(total resources) float64 {
	return max(float64(r.milliCPU)/float64(total.milliCPU), float64(r.memoryMiB)/float64(total.memoryMiB))
}

func (r resources) cpu() string    { return fmt.Sprintf("%dm", r.milliCPU) }
func (r resources) memory() string { return fmt.Sprintf("%dMi", r.memoryMiB) }
func (r resources) String() string { return r.cpu() + "/" + r.memory() }

// list is r as a node's resources, with the kubelet's default limit on pods.
func (r resources) list() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse(r.cpu()),
		corev1.ResourceMemory: resource.MustParse(r.memory()),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
}

// instanceType is a kind of instance that every subject may launch, in any zone.
type instanceType struct {
	name        string
	allocatable resources
	// hourlyPrice is in US dollars.
	hourlyPrice float64
}

// room is what a node of the type has for workloads, beside the DaemonSet's pod.
func (t instanceType) room() resources { return t.allocatable.plus(daemonSetRequests.times(-1)) }

// catalogue has on-demand prices for us-east-1, and allows for a kubelet's usual reservations.
var catalogue = []instanceType{
	{"c5.xlarge", resources{3920, 6650}, 0.170},
	{"m5.large", resources{1930, 6950}, 0.096},
	{"m5.xlarge", resources{3920, 14600}, 0.192},
	{"m5.2xlarge", resources{7910, 30400}, 0.384},
	{"r5.xlarge", resources{3920, 30650}, 0.252},
	{"r5.2xlarge", resources{7910, 62500}, 0.504},
}

var (
	zones = []string{"a", "b", "c"}
	// daemonSetRequests stands for the agents that run on every node.
	daemonSetRequests = resources{150, 256}
)
