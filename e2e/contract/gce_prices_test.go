package contract

import (
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
)

func TestGCEPrices(t *testing.T) {
	s := startGCE(t)
	list := func(usage, unit string, dollars map[string]float64) {
		for description, amount := range dollars {
			s.project.AddSKUs(gcesim.SKU{Description: description, Usage: usage, Region: gcesim.Region, Dollars: amount, Unit: unit})
		}
	}
	list("OnDemand", "h", map[string]float64{
		"N1 Predefined Instance Core running in Americas":                              0.031,
		"Custom Instance Core running in Americas":                                     0.033,
		"N2D AMD Instance Core running in Americas":                                    0.027,
		"N2D AMD Custom Instance Core running in Americas":                             0.029,
		"N2D AMD Sole Tenancy Instance Core running in Americas":                       9,
		"Compute optimized Core running in Americas":                                   0.034,
		"C4A Arm Instance Core running in Americas":                                    0.03,
		"A2 Instance Core running in Americas":                                         0.032,
		"Nvidia Tesla A100 GPU running in Americas":                                    2.9,
		"Nvidia Tesla A100 80GB GPU running in Americas":                               3.9,
		"Nvidia Tesla T4 GPU running in Americas":                                      0.35,
		"Nvidia Tesla T4 GPU attached to DWS Defined Duration VMs running in Americas": 9,
	})
	list("OnDemand", "GiBy.h", map[string]float64{
		"N1 Predefined Instance Ram running in Americas":           0.004,
		"Custom Instance Ram running in Americas":                  0.005,
		"N2D AMD Instance Ram running in Americas":                 0.003,
		"N2D AMD Custom Instance Ram running in Americas":          0.0035,
		"N2D AMD Custom Extended Instance Ram running in Americas": 9,
		"Compute optimized Ram running in Americas":                0.0045,
		"C4A Arm Instance Ram running in Americas":                 0.0036,
		"A2 Instance Ram running in Americas":                      0.0042,
	})
	list("OnDemand", "GiBy.mo", map[string]float64{"SSD backed Local Storage": 0.08, "C4A Instance Local SSD running in Americas": 0.16})
	list("Preemptible", "h", map[string]float64{
		"Spot Preemptible N1 Predefined Instance Core running in Americas":         0.007,
		"Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in Americas": 0.14,
	})
	list("Preemptible", "GiBy.h", map[string]float64{"Spot Preemptible N1 Predefined Instance Ram running in Americas": 0.001})

	for _, machineType := range []compute.MachineType{
		{Name: "e2-medium", IsSharedCpu: true}, {Name: "n1-standard-2"}, {Name: "n2d-standard-2"}, {Name: "c2-standard-2"}, {Name: "n9-standard-2"},
		{Name: "c4a-standard-2-lssd", BundledLocalSsds: &compute.BundledLocalSsds{PartitionCount: 2}},
		{Name: "a2-highgpu-1g", Accelerators: []*compute.MachineTypeAccelerators{{GuestAcceleratorType: "nvidia-tesla-a100", GuestAcceleratorCount: 1}}},
	} {
		machineType.GuestCpus, machineType.MemoryMb = 2, 4096
		s.project.AddMachineType(machineType)
	}
	gpus := func(model string) func(*compute.InstanceProperties) {
		return func(p *compute.InstanceProperties) {
			p.GuestAccelerators = []*compute.AcceleratorConfig{{AcceleratorType: model, AcceleratorCount: 2}}
		}
	}
	const e2Core, e2GiB = 0.02181159, 0.00292353
	want := map[string]float64{"flexible": 3*e2Core + 12*e2GiB}
	s.with(flexible("e2-standard-2", "e2-standard-4")).add(t, sim.Spec{Name: "flexible"})
	for name, c := range map[string]struct {
		machineType string
		spot        bool
		edit        func(*compute.InstanceProperties)
		hourly      float64
	}{
		"plain":           {"e2-standard-2", false, nil, 2*e2Core + 8*e2GiB},
		"spot":            {"e2-standard-2", true, nil, 2*0.009 + 8*0.0012},
		"shared-core":     {"e2-medium", false, nil, e2Core + 4*e2GiB},
		"amd":             {"n2d-standard-2", false, nil, 2*0.027 + 4*0.003},
		"custom":          {"n2d-custom-4-6144", false, nil, 4*0.029 + 6*0.0035},
		"custom-n1":       {"custom-4-6144", false, nil, 4*0.033 + 6*0.005},
		"nameless-series": {"c2-standard-2", false, nil, 2*0.034 + 4*0.0045},
		"bundled-ssds":    {"c4a-standard-2-lssd", false, nil, 2*0.03 + 4*0.0036 + 750*0.16/730},
		"built-in-gpu":    {"a2-highgpu-1g", false, nil, 2*0.032 + 4*0.0042 + 2.9},
		"attached-gpus":   {"n1-standard-2", false, gpus("nvidia-tesla-t4"), 2*0.031 + 4*0.004 + 2*0.35},
		"spot-gpus":       {"n1-standard-2", true, gpus("nvidia-tesla-t4"), 2*0.007 + 4*0.001 + 2*0.14},
		"attached-ssd": {"n1-standard-2", false, func(p *compute.InstanceProperties) {
			p.Disks = append(p.Disks, &compute.AttachedDisk{Type: "SCRATCH"})
		}, 2*0.031 + 4*0.004 + 375*0.08/730},
		"hidden-threads": {"e2-standard-2", false, func(p *compute.InstanceProperties) {
			p.AdvancedMachineFeatures = &compute.AdvancedMachineFeatures{ThreadsPerCore: 1}
		}, 2*e2Core + 8*e2GiB},
		"unlisted-gpus":   {"n1-standard-2", false, gpus("nvidia-z1"), 0},
		"unlisted-series": {"n9-standard-2", false, nil, 0},
		"unlisted-spot":   {"n2d-standard-2", true, nil, 0},
		"extended-memory": {"n2d-custom-2-32768-ext", false, nil, 0},
	} {
		s.with(gcesim.Group{Template: func(p *compute.InstanceProperties) {
			if p.MachineType = c.machineType; c.edit != nil {
				c.edit(p)
			}
		}}).add(t, sim.Spec{Name: name, Spot: c.spot})
		want[name] = c.hourly
	}

	s.project.Behave(gcesim.Behaviour{PageSize: 20})
	s.wantPrices(t, want)
	s.wantPrices(t, want)
	if calls := s.calls(gcesim.ListSKUs); calls != 2 {
		t.Errorf("%d calls, want the two pages once", calls)
	}
}
