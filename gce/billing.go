package gce

import (
	"path"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// billedType has all of the type's CPUs, since those that the template hides are billed too.
func (l launchSpec) billedType() cloud.InstanceType {
	ssds, gibsEach := l.localSSDs()
	t := cloud.InstanceType{
		Name:         l.machineType.Name,
		CPUs:         float64(l.machineType.GuestCpus),
		GiB:          float64(l.machineType.MemoryMb) / 1024,
		Accelerators: float64(gpus(l.machineType, l.template.GuestAccelerators)),
		LocalSSDGiB:  float64(ssds * gibsEach),
	}
	for _, builtIn := range l.machineType.Accelerators {
		t.AcceleratorModel = builtIn.GuestAcceleratorType
	}
	for _, attached := range l.template.GuestAccelerators {
		t.AcceleratorModel = path.Base(attached.AcceleratorType)
	}
	return t
}
