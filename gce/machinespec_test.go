package gce

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// standard is an e2-standard-4 with 100 GB of Container-Optimized OS and no metadata.
func standard() variant {
	return variant{
		template:    &compute.InstanceProperties{Scheduling: &compute.Scheduling{}},
		machineType: &compute.MachineType{Name: "e2-standard-4", GuestCpus: 4, MemoryMb: 16384},
		disks:       []*compute.AttachedDisk{bootDisk(100, "projects/cos-cloud/global/images/family/cos-stable")},
		metadata:    map[string]string{},
	}
}

func bootDisk(gibs int64, image string) *compute.AttachedDisk {
	return &compute.AttachedDisk{Boot: true, InitializeParams: &compute.AttachedDiskInitializeParams{DiskSizeGb: gibs, SourceImage: image}}
}

func (v variant) withVars(vars string) variant {
	v.metadata[kubeEnvKey] = "AUTOSCALER_ENV_VARS: " + vars
	return v
}

func wantAmount(t *testing.T, list corev1.ResourceList, name corev1.ResourceName, want string) {
	t.Helper()
	if got := list[name]; got.Cmp(resource.MustParse(want)) != 0 {
		t.Errorf("%s is %s, want %s", name, &got, want)
	}
}

// wantJustAbove checks that an estimate errs large, by at most 1%.
func wantJustAbove(t *testing.T, estimate resource.Quantity, observed string) {
	t.Helper()
	truth := resource.MustParse(observed)
	if ratio := estimate.AsApproximateFloat64() / truth.AsApproximateFloat64(); ratio < 1 || ratio > 1.01 {
		t.Errorf("estimated %s for %s: ratio %.4f", &estimate, observed, ratio)
	}
}

// The nodes are GKE's, from its "Plan node sizes" page and from the public
// records of 2i2c-org/infrastructure.
func TestComputedSizeIsWithinOnePercentOfObservedNodes(t *testing.T) {
	for _, node := range []struct {
		name                  string
		cpus, memoryMiB       int64
		cpu                   string
		capacity, allocatable string
	}{
		{"n1-standard-2", 2, 7680, "1930m", "7.276Gi", "5.483Gi"},
		{"e2-standard-4", 4, 16384, "3920m", "16393264Ki", "13498416Ki"},
		{"n1-highmem-4", 4, 26624, "3920m", "26687696Ki", "23270608Ki"},
		{"n2-highmem-4", 4, 32768, "3920m", "32880872Ki", "29085928Ki"},
		{"n2-highmem-16", 16, 131072, "15890m", "131919220Ki", "122210676Ki"},
		{"n2-highmem-32", 32, 262144, "31850m", "264134140Ki", "251741692Ki"},
		{"n2-highmem-64", 64, 524288, "63770m", "528365196Ki", "510603916Ki"},
	} {
		t.Run(node.name, func(t *testing.T) {
			l := standard()
			l.machineType = &compute.MachineType{Name: node.name, GuestCpus: node.cpus, MemoryMb: node.memoryMiB}
			spec := l.machineSpec()

			wantJustAbove(t, *spec.Capacity.Memory(), node.capacity)
			wantAmount(t, spec.MinAllocatable, corev1.ResourceCPU, node.cpu)
			if truth := resource.MustParse(node.allocatable); truth.Cmp(*spec.MinAllocatable.Memory()) < 0 || truth.Cmp(*spec.Allocatable.Memory()) > 0 {
				t.Errorf("the real %s is not between %s and %s", node.allocatable, spec.MinAllocatable.Memory(), spec.Allocatable.Memory())
			}
		})
	}
}

func TestDeclaredReservationsGiveTheObservedAllocatable(t *testing.T) {
	spec := standard().withVars("kube_reserved=cpu=80m,memory=2727Mi,ephemeral-storage=41Gi").machineSpec()

	wantAmount(t, spec.Allocatable, corev1.ResourceCPU, "3920m")
	wantJustAbove(t, *spec.Allocatable.Memory(), "13498416Ki")
	wantJustAbove(t, *spec.Capacity.StorageEphemeral(), "98831908Ki")
	wantJustAbove(t, *spec.Allocatable.StorageEphemeral(), "47060071478")
	if _, estimated := spec.MinAllocatable[corev1.ResourceCPU]; estimated {
		t.Error("CPU counts as an estimate although its reservation is declared")
	}
}

func TestCustomMachineTypes(t *testing.T) {
	for name, want := range map[string]string{
		"custom-6-23040":          "6 23040",
		"n2d-custom-8-262144-ext": "8 262144",
		"e2-custom-small-3072":    "2 3072",
		"e2-standard-4":           "",
		"n2-custom-8":             "",
	} {
		var got string
		if parsed := parseCustomType(name); parsed != nil {
			got = fmt.Sprint(parsed.GuestCpus, parsed.MemoryMb)
		}
		if got != want {
			t.Errorf("%s gave %q, want %q", name, got, want)
		}
	}
}

func TestArchitectureComesFromTheMachineBeforeKubeEnv(t *testing.T) {
	for _, test := range []struct{ name, api, vars, want string }{
		{"z9z-standard-4", "ARM64", "arch=amd64", "arm64"},
		{"n4a-custom-4-8192", "", "arch=amd64", "arm64"},
		{"n2-standard-4", "X86_64", "arch=arm64", "amd64"},
		{"z9z-standard-4", "", "arch=ARM64", "arm64"},
		{"z9z-standard-4", "", "", "amd64"},
	} {
		l := standard().withVars(test.vars)
		l.machineType.Name, l.machineType.Architecture = test.name, test.api
		if got := l.machineSpec().Arch; got != test.want {
			t.Errorf("%+v gave %s", test, got)
		}
	}
}

func TestThreadsAndVisibleCores(t *testing.T) {
	for _, test := range []struct {
		name                 string
		threads, cores, want int64
	}{
		{"n2-standard-16", 0, 0, 16},
		{"n2-standard-16", 1, 0, 8},
		{"n2-standard-16", 0, 3, 6},
		{"n2-standard-16", 1, 3, 3},
		{"t2d-standard-16", 1, 0, 16},
		{"c4a-standard-16", 1, 0, 16},
	} {
		l := standard()
		l.machineType.Name, l.machineType.GuestCpus = test.name, 16
		l.template.AdvancedMachineFeatures = &compute.AdvancedMachineFeatures{ThreadsPerCore: test.threads, VisibleCoreCount: test.cores}
		if capacity := l.machineSpec().Capacity; capacity.Cpu().Value() != test.want {
			t.Errorf("%+v gave %s", test, capacity.Cpu())
		}
	}
}

func TestGPUs(t *testing.T) {
	builtIn := []*compute.MachineTypeAccelerators{{GuestAcceleratorType: "nvidia-l4", GuestAcceleratorCount: 2}}
	attached := []*compute.AcceleratorConfig{{AcceleratorType: "nvidia-l4", AcceleratorCount: 2}}
	for name, test := range map[string]struct {
		builtIn    []*compute.MachineTypeAccelerators
		attached   []*compute.AcceleratorConfig
		vars, want string
	}{
		"attached":           {attached: attached, want: "2"},
		"built in":           {builtIn: builtIn, want: "2"},
		"built in, restated": {builtIn: builtIn, attached: attached, want: "2"},
		"shared by time":     {builtIn: builtIn, vars: "extended_resources=nvidia.com/gpu=8", want: "8"},
		"published by DRA":   {builtIn: builtIn, vars: "node_labels=" + draLabel + "=true", want: "0"},
		"a TPU":              {builtIn: []*compute.MachineTypeAccelerators{{GuestAcceleratorType: "ct5lp", GuestAcceleratorCount: 4}}, want: "0"},
	} {
		t.Run(name, func(t *testing.T) {
			l := standard().withVars(test.vars)
			l.machineType.Accelerators, l.template.GuestAccelerators = test.builtIn, test.attached
			wantAmount(t, l.machineSpec().Allocatable, cloud.NvidiaGPU, test.want)
		})
	}
}

func TestEphemeralStorage(t *testing.T) {
	ssd := &compute.AttachedDisk{Type: "SCRATCH", InitializeParams: &compute.AttachedDiskInitializeParams{DiskType: "local-ssd"}}
	cos := standard().disks[0]
	for name, test := range map[string]struct {
		disks               []*compute.AttachedDisk
		bundled             int64
		vars, want, warning string
	}{
		"Ubuntu by image":         {disks: []*compute.AttachedDisk{bootDisk(100, "ubuntu-2404")}, want: "96.7Gi"},
		"Ubuntu by kube-env":      {disks: []*compute.AttachedDisk{cos}, vars: "os_distribution=ubuntu_containerd", want: "96.7Gi"},
		"Windows":                 {disks: []*compute.AttachedDisk{bootDisk(100, "windows-2022-core")}, want: "99.8Gi"},
		"no disk size":            {disks: []*compute.AttachedDisk{bootDisk(0, "debian-12")}, want: "9.5Gi", warning: "diskSizeGb"},
		"SSDs not asked for":      {disks: []*compute.AttachedDisk{cos, ssd}, want: "94.2Gi"},
		"one of two SSDs":         {disks: []*compute.AttachedDisk{cos, ssd, ssd}, vars: "ephemeral_storage_local_ssd_count=1", want: "368Gi"},
		"bundled SSDs":            {bundled: 16, vars: "ephemeral_storage_local_ssd_count=16;BLOCK_EPH_STORAGE_BOOT_DISK=true", want: "5949Gi"},
		"more SSDs than attached": {disks: []*compute.AttachedDisk{cos, ssd}, vars: "ephemeral_storage_local_ssd_count=3", want: "368Gi", warning: "1 local SSDs"},
	} {
		t.Run(name, func(t *testing.T) {
			l := standard().withVars(test.vars)
			l.disks, l.machineType.BundledLocalSsds = test.disks, &compute.BundledLocalSsds{PartitionCount: test.bundled}
			spec := l.machineSpec()
			wantJustAbove(t, *spec.Capacity.StorageEphemeral(), test.want)
			if warnings := spec.Warnings.String(); !strings.Contains(warnings, test.warning) || test.warning == "" && warnings != "" {
				t.Errorf("warnings are %q, want %q", warnings, test.warning)
			}
		})
	}
	wantAmount(t, standard().withVars("BLOCK_EPH_STORAGE_BOOT_DISK=true").machineSpec().Capacity, corev1.ResourceEphemeralStorage, "0")
}

func TestWindowsKeepsAllItsMemory(t *testing.T) {
	spec := standard().withVars("os=windows;os_distribution=windows_ltsc").machineSpec()
	if spec.OS != "windows" {
		t.Errorf("OS is %s", spec.OS)
	}
	wantAmount(t, spec.Capacity, corev1.ResourceMemory, "16Gi")
}

func TestSpot(t *testing.T) {
	spot, preemptible := standard(), standard()
	spot.template.Scheduling.ProvisioningModel = "SPOT"
	preemptible.template.Scheduling.Preemptible = true
	for i, l := range []variant{spot, preemptible, standard().withVars("node_labels=" + spotLabel + "=true")} {
		if !l.machineSpec().Spot {
			t.Errorf("launch spec %d is not spot", i)
		}
	}
	if standard().machineSpec().Spot {
		t.Error("a standard VM is spot")
	}
}

func TestCustomG2HasItsBuiltInGPUs(t *testing.T) {
	for name, want := range map[string]string{"g2-custom-4-19456": "1", "g2-custom-24-102400": "2", "g2-custom-32-110592": "1", "n2-custom-4-19456": "0"} {
		l := standard()
		l.machineType = parseCustomType(name)
		wantAmount(t, l.machineSpec().Allocatable, cloud.NvidiaGPU, want)
	}
}

func TestSharedGPUs(t *testing.T) {
	for label, want := range map[string][2]int64{gpuSharesLabel + "=4": {4, 4}, "nvidia.com/device-plugin.config=sliced": {1, 8}, "nvidia.com/mig.config=all-disabled": {1, 1}} {
		l := standard().withVars("node_labels=" + label)
		l.machineType = parseCustomType("g2-custom-4-19456")
		spec := l.machineSpec()
		if least, most := spec.LeastAllocatable(cloud.NvidiaGPU), spec.Allocatable[cloud.NvidiaGPU]; [2]int64{least.Value(), most.Value()} != want {
			t.Errorf("%s gave %s to %s GPUs, want %v", label, &least, &most, want)
		}
	}
}
