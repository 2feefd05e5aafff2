package cloud

import (
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/internal/config"
)

// byteUnit matches a size whose meaning is clear but whose unit Kubernetes would reject: 8GB, 8gi or 8GiB.
var byteUnit = regexp.MustCompile(`(?i)^([\d.]+)([kmgt])(i?)b?$`)

// ParseQuantity reads an amount that is not negative.
func ParseQuantity(text string) (resource.Quantity, error) {
	text = strings.Join(strings.Fields(text), "")
	// An exponent such as 1e999999999 takes minutes and gigabytes to work with.
	if i := strings.IndexAny(text, "eE"); i < 0 || len(text)-i <= len("e+99") {
		for _, spelling := range []string{text, withStandardUnit(text)} {
			if quantity, err := resource.ParseQuantity(spelling); err == nil && quantity.Sign() >= 0 {
				return quantity, nil
			}
		}
	}
	return resource.Quantity{}, config.ValueError{Message: fmt.Sprintf("%q is not an amount", text), Fix: "write 2, 500m or 100Gi"}
}

func withStandardUnit(text string) string {
	match := byteUnit.FindStringSubmatch(text)
	if match == nil {
		return text
	}
	unit := strings.ToUpper(match[2]) + strings.ToLower(match[3])
	if unit == "K" {
		unit = "k"
	}
	return match[1] + unit
}

// resourceName corrects the letter case and punctuation of Kubernetes' own resources.
func resourceName(text string) corev1.ResourceName {
	text = strings.TrimSpace(text)
	if size, found := strings.CutPrefix(strings.ToLower(text), corev1.ResourceHugePagesPrefix); found {
		return corev1.ResourceName(corev1.ResourceHugePagesPrefix + withStandardUnit(size))
	}
	letters := strings.NewReplacer("-", "", "_", "")
	for name := range plausibleAmounts {
		if strings.EqualFold(letters.Replace(text), letters.Replace(string(name))) {
			return name
		}
	}
	return corev1.ResourceName(text)
}

// plausibleAmounts are the least and the most that any machine has, with room to spare.
var plausibleAmounts = map[corev1.ResourceName][2]resource.Quantity{
	corev1.ResourceCPU:              {resource.MustParse("100m"), resource.MustParse("8192")},
	corev1.ResourceMemory:           {resource.MustParse("64Mi"), resource.MustParse("128Ti")},
	corev1.ResourceEphemeralStorage: {resource.MustParse("64Mi"), resource.MustParse("4Pi")},
	corev1.ResourcePods:             {resource.MustParse("1"), resource.MustParse("65535")},
}

// checkPlausible rejects a declared amount that no node of the spec can have, such as memory
// without its unit, or millicores without their m.
func (spec *MachineSpec) checkPlausible(name corev1.ResourceName, amount resource.Quantity) error {
	// In a mixed group the declaration may be that of a much larger type.
	const maxCapacityMultiple = 16
	bounds, standard := plausibleAmounts[name]
	if !standard {
		bounds[1] = resource.MustParse("4Pi")
	}
	if capacity, known := spec.Capacity[name]; known && (name == corev1.ResourceCPU || name == corev1.ResourceMemory) {
		capacity = capacity.DeepCopy()
		capacity.Mul(maxCapacityMultiple)
		bounds[1] = smaller(bounds[1], capacity)
	} else if memory, known := spec.Capacity[corev1.ResourceMemory]; known && IsHugePages(name) {
		bounds[1] = memory
	}
	if amount.Cmp(bounds[0]) < 0 || amount.Cmp(bounds[1]) > 0 {
		return config.ValueError{Message: fmt.Sprintf("no node of this group can have %s", &amount), Fix: "write the amount that a node has, with its unit, or remove it"}
	}
	return nil
}
