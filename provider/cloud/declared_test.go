package cloud

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/internal/config"
)

func emptySpec() *MachineSpec {
	return &MachineSpec{Capacity: corev1.ResourceList{}, Allocatable: corev1.ResourceList{}, MinAllocatable: corev1.ResourceList{}}
}

func TestDeclarationsApply(t *testing.T) {
	spec := emptySpec()
	spec.MinAllocatable[corev1.ResourceMemory] = resource.MustParse("1Gi")
	spec.DeclareLabel("tag", " tier ", " batch ")
	spec.DeclareTaint("tag", "spot=no:NoSchedule")
	spec.DeclareTaint("tag", "spot=yes:NoSchedule")
	spec.DeclareTaint("tag", "spot=yes:NoExecute")
	spec.DeclareResource("tag", "memory", "8 Gi")
	spec.DeclareOption("tag", "scaledownunneededtime", "5m")

	if spec.Labels["tier"] != "batch" || spec.Options.ScaleDownUnneededTime == nil || len(spec.Warnings) > 0 {
		t.Errorf("spec = %+v", spec)
	}
	if len(spec.Taints) != 2 || spec.Taints[0].Value != "yes" {
		t.Errorf("taints = %v, want the last of each key and effect", spec.Taints)
	}
	if spec.Capacity.Memory().String() != "8Gi" || spec.Allocatable.Memory().String() != "8Gi" || len(spec.MinAllocatable) > 0 {
		t.Errorf("capacity %v, allocatable %v, min allocatable %v", spec.Capacity, spec.Allocatable, spec.MinAllocatable)
	}
}

func TestBadDeclarationsBecomeOneWarningEach(t *testing.T) {
	spec := emptySpec()
	for range 2 {
		spec.DeclareLabel("the tag", "tier", "two words")
		spec.DeclareTaint("the tag", "spot")
		spec.DeclareResource("the tag", "no name", "1")
		spec.DeclareResource("the tag", "memory", "lots")
		spec.DeclareOption("the tag", "scaledownunneededtime", "soon")
	}
	if len(spec.Labels)+len(spec.Taints)+len(spec.Capacity) > 0 || spec.Options != (config.AutoscalingOptions{}) {
		t.Errorf("spec = %+v", spec)
	}
	if got := spec.Warnings.String(); strings.Count(got, "the tag: ignoring") != 5 {
		t.Errorf("warnings:\n%s", got)
	}
	fixes := map[string]bool{}
	for _, warning := range spec.Warnings {
		if warning.Fix == "" || fixes[warning.Fix] || strings.Contains(warning.Message, warning.Fix) {
			t.Errorf("%q has no fix of its own: %q", warning.Message, warning.Fix)
		}
		fixes[warning.Fix] = true
	}
}

func TestParseQuantity(t *testing.T) {
	for text, want := range map[string]string{"2": "2", "500m": "500m", "100 Gi": "100Gi", "100Gi\r\n": "100Gi", "1e3": "1e3", "1Ei": "1Ei", "8GB": "8G", "8 GiB": "8Gi", "512mi": "512Mi", "4KB": "4k"} {
		if got, err := ParseQuantity(text); err != nil || got.String() != want {
			t.Errorf("ParseQuantity(%q) = %v, %v; want %s", text, &got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "8 gigs", "1e999999999", "1e-999999999"} {
		if got, err := ParseQuantity(text); err == nil {
			t.Errorf("ParseQuantity(%q) = %v", text, &got)
		}
	}
}

func FuzzParseQuantity(f *testing.F) {
	f.Add("100 Gi")
	f.Add("1e+99")
	f.Fuzz(func(t *testing.T, text string) {
		if quantity, err := ParseQuantity(text); err == nil && quantity.Cmp(resource.MustParse("0")) < 0 {
			t.Errorf("%q gives %v", text, &quantity)
		}
	})
}

func TestHugePagesComeOffEstimatedMemory(t *testing.T) {
	for want, declarations := range map[string][][2]string{
		"3Gi to 4Gi": {{"hugepages-2Mi", "3Gi"}},
		"5Gi to 6Gi": {{"hugepages-2Mi", "3Gi"}, {"hugepages-2mi", "1Gi"}},
		"2Gi to 3Gi": {{"hugepages-2Mi", "3Gi"}, {"hugepages-1Gi", "1Gi"}},
		"5Gi to 5Gi": {{"hugepages-2Mi", "3Gi"}, {"memory", "5Gi"}},
		"4Gi to 4Gi": {{"memory", "4Gi"}, {"hugepages-2Mi", "3Gi"}},
		"6Gi to 7Gi": {{"hugepages-2Mi", "3Ti"}},
	} {
		var spec MachineSpec
		spec.SetResource("type", corev1.ResourceMemory, Bytes(8<<30), Bytes(6<<30), Bytes(7<<30))
		for _, declared := range declarations {
			spec.DeclareResource("tag", declared[0], declared[1])
		}
		if least := spec.LeastAllocatable(corev1.ResourceMemory); least.String()+" to "+spec.Allocatable.Memory().String() != want {
			t.Errorf("%q left %s to %s, want %s", declarations, &least, spec.Allocatable.Memory(), want)
		}
	}
}

func TestSubtractIsNeverNegative(t *testing.T) {
	list := corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("1Gi")}
	left := Subtract(list, corev1.ResourceList{"cpu": resource.MustParse("500m"), "pods": resource.MustParse("1")}, corev1.ResourceList{"memory": resource.MustParse("2Gi")})
	if len(left) != 2 || left.Cpu().MilliValue() != 1500 || !left.Memory().IsZero() || list.Cpu().Value() != 2 {
		t.Errorf("left %v of %v", left, list)
	}
}

func TestFingerprintKeepsPartsApart(t *testing.T) {
	if Fingerprint("a b") == Fingerprint("a", "b") || Fingerprint("ab", "") == Fingerprint("a", "b") {
		t.Error("different parts share a fingerprint")
	}
}
