package contract

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
)

func bare(machineType string) *compute.InstanceProperties {
	return &compute.InstanceProperties{MachineType: machineType}
}

func flexible(machineTypes ...string) gcesim.Group {
	return managed(func(m *compute.InstanceGroupManager) {
		selections := map[string]compute.InstanceGroupManagerInstanceFlexibilityPolicyInstanceSelection{}
		for rank, machineType := range machineTypes {
			selections[machineType] = compute.InstanceGroupManagerInstanceFlexibilityPolicyInstanceSelection{Rank: int64(rank), MachineTypes: []string{machineType}}
		}
		m.InstanceFlexibilityPolicy = &compute.InstanceGroupManagerInstanceFlexibilityPolicy{InstanceSelections: selections}
	})
}

// kubernetes/autoscaler#7607
func TestGCEEmptyGroupWithNoKubeEnv(t *testing.T) {
	s := startGCE(t).with(gcesim.Group{Template: func(p *compute.InstanceProperties) { p.Metadata = nil }})
	m := s.machine(t, s.add(t, sim.Spec{CPUs: 4}))
	if gib := m.Capacity.Memory().AsApproximateFloat64() / (1 << 30); m.Type != "e2-standard-4" || m.Capacity.Cpu().Value() != 4 || gib < 15.55 || gib > 15.7 || len(m.Warnings) > 0 {
		t.Errorf("got %s with %s CPUs, %.2f GiB and warnings %q", m.Type, m.Capacity.Cpu(), gib, m.Warnings)
	}
}

func TestGCEArmAndBuiltInGPUsThoughKubeEnvSaysAMD64(t *testing.T) {
	s := startGCE(t).with(gcesim.Group{Template: func(p *compute.InstanceProperties) { p.MachineType = "z9-gpu-4" }})
	s.project.AddMachineType(compute.MachineType{
		Name: "z9-gpu-4", GuestCpus: 16, MemoryMb: 65536, Architecture: "ARM64",
		Accelerators: []*compute.MachineTypeAccelerators{{GuestAcceleratorType: "nvidia-gb200", GuestAcceleratorCount: 4}},
	})
	m := s.machine(t, s.add(t, sim.Spec{}))
	if gpus := m.Allocatable["nvidia.com/gpu"]; m.Arch != "arm64" || gpus.Value() != 4 {
		t.Errorf("got %s with %s GPUs", m.Arch, &gpus)
	}
}

func TestGCEVersions(t *testing.T) {
	s := startGCE(t)
	main := s.project.AddTemplate("global", "main", bare("e2-standard-4"))
	small, large := s.project.AddTemplate("global", "small", bare("e2-standard-2")), s.project.AddTemplate("global", "large", bare("e2-standard-8"))
	for name, test := range map[string]struct {
		canary string
		size   compute.FixedOrPercent
		want   string
		mixed  bool
	}{
		"smaller":  {small, compute.FixedOrPercent{Fixed: 1}, "e2-standard-2", true},
		"larger":   {large, compute.FixedOrPercent{Percent: 10}, "e2-standard-4", true},
		"complete": {large, compute.FixedOrPercent{Percent: 100}, "e2-standard-8", false},
		"unused":   {small, compute.FixedOrPercent{ForceSendFields: []string{"Fixed"}}, "e2-standard-4", false},
	} {
		g := s.with(managed(func(m *compute.InstanceGroupManager) {
			m.Versions = []*compute.InstanceGroupManagerVersion{
				{InstanceTemplate: test.canary, TargetSize: &test.size},
				{InstanceTemplate: main, TargetSize: &compute.FixedOrPercent{Calculated: 1}},
			}
		})).add(t, sim.Spec{Name: name, Size: 1})
		if m := s.machine(t, g); m.Type != test.want || m.Mixed != test.mixed {
			t.Errorf("a %s canary gave %s, mixed %t", name, m.Type, m.Mixed)
		}
	}
}

func TestGCEFlexibilityPolicy(t *testing.T) {
	s := startGCE(t).with(flexible("n2-highcpu-8", "n2-highmem-4", "n9-withdrawn-2", "n2-custom-16-65536"))
	s.project.AddMachineType(compute.MachineType{Name: "n2-highcpu-8", GuestCpus: 8, MemoryMb: 8192})
	s.project.AddMachineType(compute.MachineType{Name: "n2-highmem-4", GuestCpus: 4, MemoryMb: 32768, Zone: "us-central1-b"})

	m := s.machine(t, s.add(t, sim.Spec{Zones: twoZones}))
	if m.Type != "n2-highmem-4" || !m.Mixed || m.Region != gcesim.Region || !slices.Equal(m.Zones, []string{"us-central1-a", "us-central1-b"}) {
		t.Errorf("got %+v", m)
	}
	if m.Allocatable.Memory().Value() > 8<<30 {
		t.Errorf("%s of memory overlooks the type with 8Gi", m.Allocatable.Memory())
	}
}

func TestGCEInstanceOfATypeNoLongerAllowedHasNoLaunchConfig(t *testing.T) {
	for machineType, current := range map[string]bool{"e2-standard-4": true, "e2-standard-2": false} {
		traits := flexible("e2-standard-4", "e2-standard-8")
		traits.Member = func(member *compute.ManagedInstance) {
			member.PropertiesFromFlexibilityPolicy = &compute.ManagedInstancePropertiesFromFlexibilityPolicy{MachineType: machineType}
		}
		s := startGCE(t).with(traits)
		g := s.add(t, sim.Spec{Size: 1})
		if instance := g.Instances[0]; instance.Type != machineType || (instance.LaunchConfig == s.machine(t, g).LaunchConfig) != current {
			t.Errorf("an %s is %+v", machineType, instance)
		}
	}
}

func TestGCEAllInstancesConfigReplacesKubeEnv(t *testing.T) {
	s := startGCE(t)
	before := s.add(t, sim.Spec{Size: 1, Labels: map[string]string{"tier": "web"}})
	for _, effective := range []bool{false, true} {
		s.project.Customize(before.Name, managed(func(m *compute.InstanceGroupManager) {
			m.Status.AllInstancesConfig.Effective = effective
			m.AllInstancesConfig = &compute.InstanceGroupManagerAllInstancesConfig{Properties: &compute.InstancePropertiesPatch{
				Metadata: map[string]string{"kube-env": "NODE_LABELS: tier=batch"},
			}}
		}))
		g := s.read(t, before.ID)
		m := s.machine(t, g)
		if m.Labels["tier"] != "batch" || g.MachineRevision == before.MachineRevision || m.LaunchConfig == before.Instances[0].LaunchConfig {
			t.Errorf("got labels %v, revision %s and launch config %s", m.Labels, g.MachineRevision, m.LaunchConfig)
		}
		if current := g.Instances[0].LaunchConfig == m.LaunchConfig; current != effective {
			t.Errorf("with effective=%t, the old instance counts as current: %t", effective, current)
		}
	}
}

func TestGCEReadsEachTemplateAndTypeOnce(t *testing.T) {
	s := startGCE(t)
	shared := s.project.AddTemplate("global", "shared", bare("e2-standard-2"))
	s = s.with(managed(func(m *compute.InstanceGroupManager) { m.Versions, m.InstanceTemplate = nil, shared }))
	first, second := s.add(t, sim.Spec{Name: "first"}), s.add(t, sim.Spec{Name: "second"})

	s.sim.Faults().Inject(sim.Fault{Times: 1, Effect: sim.Forbid})
	if _, err := s.MachineSpec(t.Context(), first); err == nil || !strings.Contains(err.Error(), "shared") {
		t.Errorf("got %v, want an error that names the template", err)
	}
	for range 2 {
		s.machine(t, first)
		s.machine(t, second)
		s.list(t)
	}
	if templates, types := s.calls("instanceTemplates.get"), s.calls("machineTypes.get"); templates != 2 || types != 1 {
		t.Errorf("read the template %d times, once in vain, and the type %d times", templates, types)
	}
}
