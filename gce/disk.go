package gce

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
)

const (
	localSSDGiB = 375
	// A boot disk with no size is as large as its image. These are the sizes of
	// most public ones.
	linuxImageGiB   = 10
	windowsImageGiB = 50
)

// ephemeralStorage estimates the size in bytes of the filesystem that the kubelet measures,
// which is zero if there is none. guessed reports that no disk size is known.
func (v variant) ephemeralStorage(os osFamily, env kubeEnv) (bytes int64, guessed bool) {
	if count := env.count("ephemeral_storage_local_ssd_count"); count > 0 {
		attached, gibs := v.localSSDs()
		if count > attached {
			env.spec.WarnTemplate(fmt.Sprintf("%s: ephemeral_storage_local_ssd_count is %d, but %d local SSDs are attached", kubeEnvKey, count, attached),
				"lower the count, or attach more local SSDs in the instance template")
		}
		if attached > 0 {
			return localSSDFilesystem(min(count, attached) * gibs * gib), false
		}
	}
	if strings.EqualFold(env.vars["block_eph_storage_boot_disk"], "true") {
		return 0, false
	}
	if gibs := diskGiB(v.bootDisk()); gibs > 0 {
		return bootFilesystem(os, gibs*gib), false
	}
	gibs := int64(linuxImageGiB)
	if os == windows {
		gibs = windowsImageGiB
	}
	env.spec.WarnTemplate(fmt.Sprintf("the boot disk has no diskSizeGb, so it is assumed to be %d GB", gibs), "set the boot disk's size in the instance template")
	return bootFilesystem(os, gibs*gib), true
}

// bootFilesystem subtracts the operating system's own partitions and the inode tables.
func bootFilesystem(os osFamily, disk int64) int64 {
	switch os {
	case containerOptimized:
		return max(0, disk-disk/64-4240*mib)
	case windows:
		return disk - 116*mib
	default:
		return disk - disk*3/100 - 170*mib
	}
}

// localSSDFilesystem subtracts the inode tables, which ext4 makes half as dense from 4 TiB.
func localSSDFilesystem(disks int64) int64 {
	if disks >= 4096*gib {
		return disks - disks/128
	}
	return disks - disks/64
}

func (v variant) bootDisk() *compute.AttachedDisk {
	if i := slices.IndexFunc(v.disks, func(disk *compute.AttachedDisk) bool { return disk.Boot }); i >= 0 {
		return v.disks[i]
	}
	return &compute.AttachedDisk{}
}

func (v variant) localSSDs() (count, gibsEach int64) {
	for _, disk := range v.disks {
		if disk.Type == "SCRATCH" {
			count, gibsEach = count+1, diskGiB(disk)
		}
	}
	if bundled := v.machineType.BundledLocalSsds; bundled != nil {
		count = max(count, bundled.PartitionCount)
	}
	return count, cmp.Or(gibsEach, localSSDGiB)
}

func diskGiB(disk *compute.AttachedDisk) int64 {
	if disk.InitializeParams == nil {
		return disk.DiskSizeGb
	}
	return cmp.Or(disk.InitializeParams.DiskSizeGb, disk.DiskSizeGb)
}

func diskImage(disk *compute.AttachedDisk) string {
	if disk.InitializeParams == nil {
		return ""
	}
	return disk.InitializeParams.SourceImage
}
