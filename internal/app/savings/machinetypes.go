package savings

import (
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/provider/price"
)

// machineType is an instance type that can be suggested without asking a cloud.
type machineType struct {
	name      string
	cpus, gib int64
	// maxPods is zero if the type does not limit them.
	maxPods int64
}

// Only these families are regular enough that a type's name follows from its size.
var (
	awsFamily = regexp.MustCompile(`^[cmr](5a?|6[aig]|7[aig]|8g)\.`)
	gceFamily = regexp.MustCompile(`^(e2|n2|n2d)-(?:highcpu|standard|highmem)-`)
)

// relatedTypes are the types of 2 to 16 CPUs that have the same generation and processor as the given one.
func relatedTypes(instanceType string) (types []machineType) {
	aws, gce := awsFamily.FindStringSubmatch(instanceType), gceFamily.FindStringSubmatch(instanceType)
	// The limits on pods are those of the VPC CNI without prefix delegation.
	for _, size := range []machineType{{"large", 2, 0, 29}, {"xlarge", 4, 0, 58}, {"2xlarge", 8, 0, 58}, {"4xlarge", 16, 0, 234}} {
		for _, shape := range []struct {
			aws, gce       string
			awsGiB, gceGiB int64
		}{{"c", "highcpu", 2, 1}, {"m", "standard", 4, 4}, {"r", "highmem", 8, 8}} {
			if aws != nil {
				types = append(types, machineType{shape.aws + aws[1] + "." + size.name, size.cpus, size.cpus * shape.awsGiB, size.maxPods})
			} else if gce != nil {
				types = append(types, machineType{fmt.Sprint(gce[1], "-", shape.gce, "-", size.cpus), size.cpus, size.cpus * shape.gceGiB, 0})
			}
		}
	}
	return types
}

// otherTypes returns copies of the pool with related instance types. Their prices are
// scaled from its own, so that its region and its discount carry over.
func (p *pool) otherTypes() (pools []*pool) {
	const scalingError = 0.1
	for _, t := range relatedTypes(p.instanceType) {
		template := t.resize(p.template)
		if template.Status.Allocatable.Memory().Sign() <= 0 {
			continue
		}
		scale := price.OfNode(template).Hourly / price.OfNode(p.template).Hourly
		pools = append(pools, &pool{
			id: p.id + "/" + t.name, name: t.name, instanceType: t.name, spot: p.spot, template: template, zones: p.zones, copiedFrom: p,
			price: price.Price{Hourly: p.price.Hourly * scale, Estimated: true, Error: max(p.price.Error, scalingError)},
		})
	}
	return pools
}

// resize returns a copy of old with this type's size. It errs towards less allocatable: a smaller node
// reserves the same amount as the old one, and a larger node reserves the same share.
func (t machineType) resize(old *corev1.Node) *corev1.Node {
	// The kernel and the hypervisor take up to this much of the nominal memory.
	const usableMemory = 0.93
	node := old.DeepCopy()
	for _, key := range []string{corev1.LabelInstanceTypeStable, corev1.LabelInstanceType} {
		if node.Labels[key] != "" {
			node.Labels[key] = t.name
		}
	}
	for name, size := range map[corev1.ResourceName]float64{corev1.ResourceCPU: float64(t.cpus), corev1.ResourceMemory: float64(t.gib<<30) * usableMemory} {
		capacity := old.Status.Capacity[name]
		reserved := max(size, capacity.AsApproximateFloat64()) * (1 - share(old.Status.Allocatable, old.Status.Capacity, name))
		node.Status.Capacity[name] = *resource.NewMilliQuantity(int64(1000*size), resource.DecimalSI)
		node.Status.Allocatable[name] = *resource.NewMilliQuantity(int64(1000*(size-reserved)), resource.DecimalSI)
	}
	if t.maxPods > 0 {
		node.Status.Allocatable[corev1.ResourcePods] = *resource.NewQuantity(min(t.maxPods, old.Status.Allocatable.Pods().Value()), resource.DecimalSI)
	}
	return node
}
