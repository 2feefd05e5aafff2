package cloud

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Defaults of the kubelet.
const (
	DefaultMaxPods = 110
	// DefaultEvictionMemory is the bytes that hard eviction keeps from pods.
	DefaultEvictionMemory = 100 << 20
)

// KubeletCPU is what both EKS and GKE reserve on a node: 6% of the first core,
// 1% of the second, 0.5% of the next two and 0.25% of the rest.
func KubeletCPU(cores int64) resource.Quantity {
	millis := 60*min(cores, 1) + 10*min(max(cores-1, 0), 1) + 5*min(max(cores-2, 0), 2) + 25*max(cores-4, 0)/10
	return *resource.NewMilliQuantity(millis, resource.DecimalSI)
}

// Subtract returns what is left of each resource in list, which is never negative.
func Subtract(list corev1.ResourceList, taken ...corev1.ResourceList) corev1.ResourceList {
	left := list.DeepCopy()
	for name, quantity := range left {
		for _, amounts := range taken {
			quantity.Sub(amounts[name])
		}
		if quantity.Sign() < 0 {
			quantity.Set(0)
		}
		left[name] = quantity
	}
	return left
}
