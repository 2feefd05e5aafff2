package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

var customType = regexp.MustCompile(`^(?:[a-z0-9]+-)?custom-([0-9]{1,4}|micro|small|medium)-([0-9]{1,8})(?:-ext)?$`)

var (
	// armFamilies is for custom types, and for types whose architecture the API leaves out.
	armFamilies = []string{"t2a", "c4a", "n4a", "a4x"}
	// wholeCoreFamilies are the x86 families whose vCPU is a core, not a thread.
	wholeCoreFamilies = []string{"t2d", "h3", "h4d"}
	// g2GPUs are the GPUs of the G2 types that have several, by vCPUs. A custom G2 type differs
	// from the standard one only in memory: https://cloud.google.com/compute/docs/gpus#l4-gpus
	g2GPUs = map[int64]int64{24: 2, 48: 4, 96: 8}
)

// machineType returns the type from the first of the group's zones that offers it.
func (c *Cloud) machineType(ctx context.Context, m *mig, name string) (*compute.MachineType, error) {
	if custom := parseCustomType(name); custom != nil {
		return custom, nil
	}
	err := errors.New("the group has no zones")
	for _, zone := range m.zones() {
		var machineType *compute.MachineType
		if machineType, err = c.machineTypes.get(ctx, c.api.getMachineType, ref{m.project, location(zone), name}); err == nil {
			return machineType, nil
		}
		if !errors.Is(err, cloud.ErrNotFound) {
			break
		}
	}
	return nil, fmt.Errorf("reading machine type %s: %w", name, err)
}

// parseCustomType reads [FAMILY-]custom-CPUS-MIB[-ext], and is nil for other names.
func parseCustomType(name string) *compute.MachineType {
	match := customType.FindStringSubmatch(name)
	if match == nil {
		return nil
	}
	memory, _ := strconv.ParseInt(match[2], 10, 64) // The pattern allows only short numbers.
	cpus, err := strconv.ParseInt(match[1], 10, 64)
	if sharedCore := err != nil; sharedCore {
		return &compute.MachineType{Name: name, GuestCpus: 2, MemoryMb: memory, IsSharedCpu: true}
	}
	custom := &compute.MachineType{Name: name, GuestCpus: cpus, MemoryMb: memory}
	if family(custom) == "g2" {
		custom.Accelerators = []*compute.MachineTypeAccelerators{{GuestAcceleratorType: "nvidia-l4", GuestAcceleratorCount: max(1, g2GPUs[cpus])}}
	}
	return custom
}

func family(machineType *compute.MachineType) string {
	family, _, _ := strings.Cut(machineType.Name, "-")
	return family
}

// architecture returns "" if the type does not show it.
func architecture(machineType *compute.MachineType) string {
	switch {
	case machineType.Architecture == "X86_64":
		return "amd64"
	case machineType.Architecture == "ARM64", slices.Contains(armFamilies, family(machineType)):
		return "arm64"
	}
	return ""
}

// visibleCPUs is how many CPUs the kubelet will count.
func visibleCPUs(machineType *compute.MachineType, features *compute.AdvancedMachineFeatures) int64 {
	if features == nil || machineType.IsSharedCpu || machineType.GuestCpus < 2 {
		return machineType.GuestCpus
	}
	threads := int64(2)
	if architecture(machineType) == "arm64" || slices.Contains(wholeCoreFamilies, family(machineType)) {
		threads = 1
	}
	cores := cmp.Or(features.VisibleCoreCount, machineType.GuestCpus/threads)
	return min(machineType.GuestCpus, cores*min(threads, cmp.Or(features.ThreadsPerCore, threads)))
}

// gpus counts NVIDIA devices. A template may or may not repeat those built into the type.
func gpus(machineType *compute.MachineType, attached []*compute.AcceleratorConfig) int64 {
	var builtIn, added int64
	for _, accelerator := range machineType.Accelerators {
		if strings.HasPrefix(accelerator.GuestAcceleratorType, "nvidia-") {
			builtIn += accelerator.GuestAcceleratorCount
		}
	}
	for _, accelerator := range attached {
		if strings.Contains(accelerator.AcceleratorType, "nvidia-") {
			added += accelerator.AcceleratorCount
		}
	}
	return max(builtIn, added)
}
