package kubelet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// DefaultMaxPods is the kubelet's own limit.
const DefaultMaxPods = 110

// The eviction signals that lower a node's allocatable resources.
const (
	memorySignal = "memory.available"
	diskSignal   = "nodefs.available"
)

// DefaultEvictionHard returns the kubelet's own thresholds.
func DefaultEvictionHard() map[string]string {
	return map[string]string{memorySignal: "100Mi", diskSignal: "10%"}
}

// TieredCPUReservation is what both EKS and GKE reserve on a node: 6% of the first core,
// 1% of the second, 0.5% of the next two and 0.25% of the rest.
func TieredCPUReservation(cores int64) resource.Quantity {
	millis := 60*min(cores, 1) + 10*min(max(cores-1, 0), 1) + 5*min(max(cores-2, 0), 2) + 25*max(cores-4, 0)/10
	return *resource.NewMilliQuantity(millis, resource.DecimalSI)
}

// InvalidSettingFunc is called for each setting that is ignored because it is invalid. The
// setting's name never contains the user's text, so it is safe to show. The error quotes the value.
type InvalidSettingFunc func(setting string, err error)

// PodLimit returns bounds on the pod limit. least and most are the bounds if maxPods is not set.
func (s Settings) PodLimit(cpus, least, most int64, onInvalid InvalidSettingFunc) (int64, int64) {
	// No kubelet starts with an invalid limit, so assume that something on the node replaces the value.
	if limit, known := count("max pods", s.MaxPods, onInvalid); !known {
		// AWS's max-pods-calculator.sh gives up to 110, or 250 above 30 CPUs.
		least, most = min(least, DefaultMaxPods), max(most, DefaultMaxPods)
		if cpus > 30 {
			most = max(most, 250)
		}
	} else if limit > 0 {
		least, most = limit, limit
	}
	if each, known := count("pods per core", s.PodsPerCore, onInvalid); !known {
		least = min(least, cpus)
	} else if each > 0 {
		least, most = min(least, cpus*each), min(most, cpus*each)
	}
	return least, most
}

func count(setting, text string, onInvalid InvalidSettingFunc) (n int64, known bool) {
	n, err := ParseCount(text)
	if err != nil && !IsUnknown(text) {
		onInvalid(setting, err)
	}
	return n, err == nil
}

// ParseCount reads a small whole number. An empty text is zero. The number is also zero if there is an error.
func ParseCount(text string) (int64, error) {
	n, err := strconv.ParseUint(cmp.Or(Trim(text), "0"), 10, 16)
	if err != nil {
		return 0, config.ValueError{Message: fmt.Sprintf("%q is not a count", text), Fix: "write a whole number from 0 to 65535"}
	}
	return int64(n), nil
}

// Withheld returns bounds on the CPU, memory and storage that reservations and hard eviction
// keep from pods.
func (s Settings) Withheld(capacity corev1.ResourceList, onInvalid InvalidSettingFunc) (least, most corev1.ResourceList) {
	least, most = corev1.ResourceList{}, corev1.ResourceList{}
	for _, r := range []struct {
		name   corev1.ResourceName
		signal string
	}{{corev1.ResourceCPU, ""}, {corev1.ResourceMemory, memorySignal}, {corev1.ResourceEphemeralStorage, diskSignal}} {
		w := withholding{capacity: capacity[r.name], onInvalid: onInvalid}
		if r.name == corev1.ResourceCPU && s.ReservedCPUs != "" {
			w.add("the reserved CPUs", s.ReservedCPUs, parseCPUSet)
		} else {
			for _, reserved := range []map[string]string{s.KubeReserved, s.SystemReserved} {
				w.add(fmt.Sprintf("the reservation of %q", r.name), lookUp(reserved, string(r.name)), cloud.ParseQuantity)
			}
		}
		if r.signal != "" {
			w.addThreshold(s.EvictionHard, r.signal)
		}
		least[r.name], most[r.name] = w.bounds()
	}
	return least, most
}

// withholding adds up what is kept of one resource.
type withholding struct {
	capacity, knownAmount resource.Quantity
	unknown               bool
	onInvalid             InvalidSettingFunc
}

// add reports whether the text was valid.
func (w *withholding) add(setting, text string, parse func(string) (resource.Quantity, error)) bool {
	if text == "" || IsUnknown(text) {
		w.unknown = w.unknown || text != ""
		return true
	}
	amount, err := parse(text)
	if err != nil {
		w.onInvalid(setting, err)
		return false
	}
	if amount.Cmp(w.capacity) > 0 {
		amount = w.capacity
	}
	w.knownAmount.Add(amount)
	return true
}

// addThreshold follows the kubelet, whose defaults apply only if no threshold at all is set.
func (w *withholding) addThreshold(thresholds map[string]string, signal string) {
	setting := fmt.Sprintf("the eviction threshold %q", signal)
	if thresholds == nil || !w.add(setting, lookUp(thresholds, signal), w.parseThreshold) {
		w.add(setting, DefaultEvictionHard()[signal], w.parseThreshold)
	}
}

func (w *withholding) parseThreshold(text string) (resource.Quantity, error) {
	if !strings.HasSuffix(text, "%") {
		return cloud.ParseQuantity(text)
	}
	share, err := config.ParseShare(text)
	if share == 1 {
		share = 0 // The kubelet reads 100% as switched off.
	}
	return cloud.Bytes(int64(share * float64(w.capacity.Value()))), err
}

// bounds assumes that the unknown settings withhold up to a quarter of the capacity. GKE's
// reservations are the largest in common use, and take up to that share of the memory.
func (w *withholding) bounds() (least, most resource.Quantity) {
	most = w.knownAmount.DeepCopy()
	if w.unknown && w.capacity.Format == resource.BinarySI {
		most.Add(cloud.Bytes(w.capacity.Value() / 4))
	} else if w.unknown {
		most.Add(*resource.NewMilliQuantity(w.capacity.MilliValue()/4, resource.DecimalSI))
	}
	return w.knownAmount, most
}

// lookUp ignores letter case. A key that is unknown may be the one that is wanted.
func lookUp(values map[string]string, wanted string) (value string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if IsUnknown(key) {
			return Unknown
		}
		if strings.EqualFold(key, wanted) {
			value = values[key]
		}
	}
	return value
}

func parseCPUSet(text string) (resource.Quantity, error) {
	invalid := config.ValueError{Message: fmt.Sprintf("%q is not a set of CPUs", text), Fix: "write 0-1 or 0,4"}
	// cpuset.Parse makes a list of every CPU in a range, so a huge range is rejected first.
	numbers := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == '-' })
	if len(numbers) > 256 || slices.ContainsFunc(numbers, func(number string) bool { return len(number) > 3 }) {
		return resource.Quantity{}, invalid
	}
	set, err := cpuset.Parse(text)
	if err != nil {
		return resource.Quantity{}, invalid
	}
	return cloud.Count(int64(set.Size())), nil
}
