package price

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

var update = flag.Bool("update", false, "write families.csv from testdata/prices.csv")

// listed is a row of testdata/prices.csv.
type listed struct {
	cloud.InstanceType
	onDemand, spot, elsewhere float64
}

func (l listed) onAWS() bool { return strings.Contains(l.Name, ".") }

func readListed(t *testing.T) (rows []listed) {
	t.Helper()
	csv, err := os.ReadFile("testdata/prices.csv")
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range strings.Fields(string(csv))[1:] {
		var l listed
		if _, err := fmt.Sscan(strings.ReplaceAll(line, ",", " "), &l.Name, &l.CPUs, &l.GiB, &l.Accelerators, &l.onDemand, &l.spot, &l.elsewhere); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		rows = append(rows, l)
	}
	return rows
}

// fit minimises the squared relative error. Its steps multiply, so no rate turns negative,
// and a family whose sizes all have one shape keeps the general ratio of CPU to memory.
func fit(family []listed) rates {
	step := func(r rates, amount func(listed) float64) float64 {
		var wanted, got float64
		for _, l := range family {
			wanted += amount(l) / l.onDemand
			got += amount(l) / l.onDemand * r.hourlyPrice(l.InstanceType) / l.onDemand
		}
		return wanted / max(got, math.SmallestNonzeroFloat64)
	}
	r := generalPurposeRates
	for range 300 {
		r.perCPU *= step(r, func(l listed) float64 { return l.CPUs })
		r.perGiB *= step(r, func(l listed) float64 { return l.GiB })
		r.perAccelerator *= step(r, func(l listed) float64 { return l.Accelerators })
	}
	// The least error allows for other regions and later prices.
	r.error = 0.10
	if r.perAccelerator > 0 {
		r.error = 0.15
	}
	for _, l := range family {
		r.error = max(r.error, math.Abs(l.onDemand/r.hourlyPrice(l.InstanceType)-1)+0.01)
	}
	return r
}

func TestFamilies(t *testing.T) {
	byFamily := map[string][]listed{}
	for _, l := range readListed(t) {
		byFamily[familyOf(l.Name)] = append(byFamily[familyOf(l.Name)], l)
	}
	csv := "family,perCPU,perGiB,perAccelerator,error\n"
	for _, name := range slices.Sorted(maps.Keys(byFamily)) {
		r := fit(byFamily[name])
		csv += fmt.Sprintf("%s,%.3g,%.3g,%.3g,%.2f\n", name, r.perCPU, r.perGiB, r.perAccelerator, r.error)
	}
	if *update {
		if err := os.WriteFile("families.csv", []byte(csv), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !maps.Equal(families, parseFamilies(csv)) || len(families) != len(byFamily) {
		t.Error("families.csv is out of date: run this test with -update")
	}
}

// With -v, this prints the figures in docs/prices.md.
func TestEstimatesKeepTheirError(t *testing.T) {
	rows := readListed(t)
	// level is how much dearer each cloud's other region is.
	level := map[bool]float64{true: 1.20, false: 1.18}
	unnamed := func(l listed) Price {
		l.Name = ""
		return estimate(l.InstanceType, false)
	}
	for _, c := range []struct {
		name string
		// compare returns a true price of zero for a row that does not apply.
		compare func(listed) (Price, float64)
		within  float64
	}{
		{"on-demand", func(l listed) (Price, float64) { return estimate(l.InstanceType, false), l.onDemand }, 1},
		{"on-demand, from a Node", func(l listed) (Price, float64) { return OfNode(nodeOf(l.InstanceType)), l.onDemand }, 0.97},
		{"on-demand in another region", func(l listed) (Price, float64) {
			return estimate(l.InstanceType, false), l.elsewhere / level[l.onAWS()]
		}, 0.95},
		{"spot", func(l listed) (Price, float64) { return estimate(l.InstanceType, true), l.spot }, 0.95},
		{"unknown family", func(l listed) (Price, float64) { return unnamed(l), l.onDemand * (1 - min(1, l.Accelerators)) }, 0.9},
		{"unknown accelerator", func(l listed) (Price, float64) { return unnamed(l), l.onDemand * min(1, l.Accelerators) }, 0.95},
	} {
		for name, onAWS := range map[string]bool{"AWS": true, "GCE": false} {
			var errs []float64
			within := 0.0
			for _, l := range rows {
				if price, truth := c.compare(l); truth > 0 && l.onAWS() == onAWS {
					errs = append(errs, math.Abs(truth/price.Hourly-1))
					if errs[len(errs)-1] <= price.Error {
						within++
					}
				}
			}
			slices.Sort(errs)
			within /= float64(len(errs))
			t.Logf("%s, %s: %d types, median error %.1f%%, 95th percentile %.1f%%, %.1f%% within their bound",
				name, c.name, len(errs), 100*errs[len(errs)/2], 100*errs[len(errs)*95/100], 100*within)
			if within < c.within {
				t.Errorf("%s, %s: want %.0f%% within their bound", name, c.name, 100*c.within)
			}
		}
	}
}

// nodeOf has less memory than its type, as a real Node does.
func nodeOf(t cloud.InstanceType) *corev1.Node {
	node := &corev1.Node{}
	node.Labels = map[string]string{corev1.LabelInstanceTypeStable: t.Name}
	node.Status.Capacity = corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(t.CPUs), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(0.96*t.GiB*(1<<30)), resource.BinarySI),
		"nvidia.com/gpu":      *resource.NewQuantity(int64(t.Accelerators), resource.DecimalSI),
	}
	return node
}

func TestNodesWhoseLabelsSayLess(t *testing.T) {
	plain := OfNode(nodeOf(cloud.InstanceType{Name: "n1-standard-4", CPUs: 4, GiB: 15}))
	if custom := OfNode(nodeOf(cloud.InstanceType{Name: "custom-4-15360", CPUs: 4, GiB: 15})); custom != plain {
		t.Errorf("a custom N1 costs %+v, the predefined one %+v", custom, plain)
	}
	for what, instanceType := range map[string]cloud.InstanceType{
		"a GPU of unknown model": {Name: "n1-standard-4", CPUs: 4, GiB: 15, Accelerators: 1},
		"GPUs of unknown number": {Name: "g5.xlarge", CPUs: 4, GiB: 16},
	} {
		if got := OfNode(nodeOf(instanceType)); got.Error < 1 {
			t.Errorf("%s: %+v claims too much", what, got)
		}
	}
	spot := nodeOf(cloud.InstanceType{Name: "n1-standard-4", CPUs: 4, GiB: 15})
	spot.Labels["cloud.google.com/gke-spot"] = "true"
	if got := OfNode(spot); got.Hourly*(1+got.Error) >= plain.Hourly*(1-plain.Error) || got.Error <= plain.Error {
		t.Errorf("spot at %+v should be less sure than %+v, and yet surely cheaper", got, plain)
	}
}
