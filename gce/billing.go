package gce

import (
	"path"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// billedType has all of the type's CPUs, since those that the template hides are billed too.
func (v variant) billedType() cloud.InstanceType {
	ssds, gibsEach := v.localSSDs()
	t := cloud.InstanceType{
		Name:         v.machineType.Name,
		CPUs:         float64(v.machineType.GuestCpus),
		GiB:          float64(v.machineType.MemoryMb) / 1024,
		Accelerators: float64(gpus(v.machineType, v.template.GuestAccelerators)),
		LocalSSDGiB:  float64(ssds * gibsEach),
	}
	for _, builtIn := range v.machineType.Accelerators {
		t.AcceleratorModel = builtIn.GuestAcceleratorType
	}
	for _, attached := range v.template.GuestAccelerators {
		t.AcceleratorModel = path.Base(attached.AcceleratorType)
	}
	return t
}
