package price

import (
	_ "embed"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// rates are hourly on-demand prices in US dollars. error is the fraction by which a price that
// is computed from them may be off.
type rates struct {
	perCPU, perGiB, perAccelerator float64
	error                          float64
}

// generalPurposeRates is for a family that families.csv lacks. It is close to the general-purpose
// instances of either cloud.
var generalPurposeRates = rates{perCPU: 0.032, perGiB: 0.004, perAccelerator: 0.70, error: 0.9}

// TestEstimatesKeepTheirError checks these, and generalPurposeRates.error, against real prices.
const (
	// spotPriceRatio is the part of the on-demand price that a spot instance costs.
	spotPriceRatio = 0.38
	// spotError adds to the error of the on-demand price.
	spotError = 0.5
	// unknownAcceleratorError is so large because the dearest GPU costs thirty times the cheapest.
	unknownAcceleratorError = 3.5
)

//go:embed families.csv
var familiesCSV string

// families are fitted to the list prices in testdata. See TestFamilies.
var families = parseFamilies(familiesCSV)

func parseFamilies(csv string) map[string]rates {
	parsed := map[string]rates{}
	for _, row := range strings.Fields(csv)[1:] {
		var r rates
		name, numbers, _ := strings.Cut(row, ",")
		if _, err := fmt.Sscanf(numbers, "%f,%f,%f,%f", &r.perCPU, &r.perGiB, &r.perAccelerator, &r.error); err == nil {
			parsed[name] = r
		}
	}
	return parsed
}

// familyOf names the instance types that share their rates: m5 for m5.large on AWS, and
// gce/n2 for n2-standard-4 on GCE. Both clouds have a c4 and an m4.
func familyOf(instanceType string) string {
	if family, _, isAWS := strings.Cut(instanceType, "."); isAWS {
		return family
	}
	series, size, _ := strings.Cut(instanceType, "-")
	switch {
	case series == "custom":
		return "gce/n1"
	case !strings.ContainsAny(size, "0123456789"):
		// A shared-core type, such as e2-small, pays for only a part of its CPUs.
		return "gce/" + instanceType
	case strings.Contains(size, "lssd"):
		return "gce/" + series + "-lssd"
	}
	return "gce/" + series
}

func (r rates) hourlyPrice(t cloud.InstanceType) float64 {
	return r.perCPU*t.CPUs + r.perGiB*t.GiB + r.perAccelerator*t.Accelerators
}

func estimate(t cloud.InstanceType, spot bool) Price {
	r, known := families[familyOf(t.Name)]
	if !known {
		r = generalPurposeRates
	}
	// The GPUs' price is a guess if the family and the node disagree on whether there are any. The N1
	// family does not say which GPUs are attached, and a node whose GPUs are published through DRA
	// does not say how many it has.
	if priced := known && r.perAccelerator > 0; priced != (t.Accelerators > 0) {
		r.perAccelerator, r.error = generalPurposeRates.perAccelerator, unknownAcceleratorError
	}
	if spot {
		return Price{Hourly: r.hourlyPrice(t) * spotPriceRatio, Estimated: true, Error: r.error + spotError}
	}
	return Price{Hourly: r.hourlyPrice(t), Estimated: true, Error: r.error}
}

// Estimate is the hourly on-demand price of a general-purpose instance with exactly these resources.
func Estimate(resources corev1.ResourceList) float64 {
	return generalPurposeRates.hourlyPrice(instanceTypeOf("", resources))
}

// OfNode estimates a node's price from its labels and capacity alone.
func OfNode(node *corev1.Node) Price {
	return estimate(instanceTypeOf(node.Labels[corev1.LabelInstanceTypeStable], node.Status.Capacity), IsSpot(node))
}

// spotLabels are how EKS, Karpenter, eksctl, kOps and GKE mark a spot node.
var spotLabels = map[string]string{
	"eks.amazonaws.com/capacityType":      "SPOT",
	"karpenter.sh/capacity-type":          "spot",
	"node-lifecycle":                      "spot",
	"node-role.kubernetes.io/spot-worker": "true",
	"cloud.google.com/gke-spot":           "true",
	"cloud.google.com/gke-preemptible":    "true",
}

// IsSpot reports whether a node is labelled as a spot instance.
func IsSpot(node *corev1.Node) bool {
	for key, value := range spotLabels {
		if node.Labels[key] == value {
			return true
		}
	}
	return false
}

func instanceTypeOf(name string, resources corev1.ResourceList) cloud.InstanceType {
	t := cloud.InstanceType{Name: name, CPUs: resources.Cpu().AsApproximateFloat64(), GiB: resources.Memory().AsApproximateFloat64() / (1 << 30)}
	for _, accelerator := range []corev1.ResourceName{"nvidia.com/gpu", "amd.com/gpu", "habana.ai/gaudi", "aws.amazon.com/neuron"} {
		count := resources[accelerator]
		t.Accelerators += count.AsApproximateFloat64()
	}
	return t
}
