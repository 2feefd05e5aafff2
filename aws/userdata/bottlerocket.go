package userdata

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// bottlerocketSettings is the settings table of Bottlerocket's user data:
// https://bottlerocket.dev/en/os/latest/#/api/settings/
type bottlerocketSettings struct {
	Kubernetes struct {
		MaxPods        int64  `toml:"max-pods"`
		ReservedCPUs   string `toml:"reserved-cpus"`
		Labels         table  `toml:"node-labels"`
		Taints         table  `toml:"node-taints"`
		KubeReserved   table  `toml:"kube-reserved"`
		SystemReserved table  `toml:"system-reserved"`
		EvictionHard   table  `toml:"eviction-hard"`
	}
	Kernel struct{ Sysctl table }
	Boot   struct {
		KernelParameters table `toml:"kernel-parameters"`
	}
	BootstrapCommands map[string]struct {
		Commands [][]string
		Mode     string
	} `toml:"bootstrap-commands"`
	BootstrapContainers map[string]struct {
		UserData string `toml:"user-data"`
		Mode     string
	} `toml:"bootstrap-containers"`
	DevicePlugins struct {
		Nvidia struct {
			Sharing      string      `toml:"device-sharing-strategy"`
			Partitioning string      `toml:"device-partitioning-strategy"`
			TimeSlicing  gpuReplicas `toml:"time-slicing"`
			MPS          gpuReplicas
		}
	} `toml:"kubelet-device-plugins"`
}

type gpuReplicas struct {
	Replicas uint16
	Rename   *bool `toml:"rename-by-default"`
}

// table is a TOML table whose values may be scalars or lists.
type table map[string]any

// values joins each list with commas. It also undoes the nesting of a key with dots that was
// not quoted. It is nil for a table that is absent.
func (t table) values() map[string]string {
	if t == nil {
		return nil
	}
	values := map[string]string{}
	for key, value := range t {
		switch value := value.(type) {
		case map[string]any:
			for rest, text := range table(value).values() {
				values[key+"."+rest] = text
			}
		case []any:
			items := make([]string, len(value))
			for i, item := range value {
				items[i] = fmt.Sprint(item)
			}
			values[key] = strings.Join(items, ",")
		default:
			values[key] = fmt.Sprint(value)
		}
	}
	return values
}

var (
	settingsTable = regexp.MustCompile(`(?m)^[ \t]*\[?[ \t]*["']?settings["']?[.\]]`)
	// The parser bounds the nesting of values, but not that of a dotted key.
	deepKey = regexp.MustCompile(`(\.[^.=\n]*){32}`)
)

func isBottlerocket(text string) bool { return settingsTable.MatchString(text) }

func parseBottlerocket(text string) (_ bottlerocketSettings, valid bool) {
	var root struct{ Settings bottlerocketSettings }
	valid = !deepKey.MatchString(text) && toml.Unmarshal([]byte(text), &root) == nil
	return root.Settings, valid
}

// applyBottlerocket follows the templates in bottlerocket-os/bottlerocket-core-kit, under
// packages/kubernetes-* and packages/nvidia-k8s-device-plugin.
func (b *boot) applyBottlerocket(settings bottlerocketSettings) {
	b.family = Bottlerocket
	k := settings.Kubernetes
	config := kubelet.Settings{
		Labels: k.Labels.values(), ReservedCPUs: k.ReservedCPUs,
		KubeReserved: k.KubeReserved.values(), SystemReserved: k.SystemReserved.values(), EvictionHard: k.EvictionHard.values(),
	}
	if k.MaxPods > 0 {
		config.MaxPods = fmt.Sprint(k.MaxPods)
	}
	for key, taints := range cloud.SortedByKey(k.Taints.values()) {
		for _, taint := range kubelet.SplitList(taints, ",") {
			config.Taints = append(config.Taints, key+"="+taint)
		}
	}
	b.Config = b.Config.Merge(config)

	parameters := settings.Boot.KernelParameters.values()
	b.setKernelParameters(cmp.Or(parameters["hugepagesz"], parameters["default_hugepagesz"]), parameters["hugepages"])
	for key, value := range settings.Kernel.Sysctl.values() {
		b.setSysctl(key + "=" + value)
	}

	nvidia := settings.DevicePlugins.Nvidia
	if shared, found := map[string]gpuReplicas{"time-slicing": nvidia.TimeSlicing, "mps": nvidia.MPS}[nvidia.Sharing]; found {
		b.GPUs = GPUSharing{Replicas: int64(cmp.Or(shared.Replicas, 2)), Renamed: shared.Rename == nil || *shared.Rename}
	}
	b.GPUs.Partitioned = nvidia.Partitioning == "mig"
	b.applyBottlerocketBootstrap(settings)
}

func (b *boot) applyBottlerocketBootstrap(settings bottlerocketSettings) {
	for _, name := range slices.Sorted(maps.Keys(settings.BootstrapCommands)) {
		entry := settings.BootstrapCommands[name]
		for _, args := range entry.Commands {
			line := strings.Join(args, " ")
			// Without --dirs, the command binds all the directories that it may.
			binds := strings.Contains(line, "ephemeral-storage bind") && (!strings.Contains(line, "--dirs") || strings.Contains(line, "/var/lib/kubelet"))
			if entry.Mode != "off" && binds {
				b.Storage = InstanceStore
			}
			b.unmodelled = append(b.unmodelled, line)
		}
	}
	// A bootstrap container may do anything. The usual job is to set up the instance store.
	for _, name := range slices.Sorted(maps.Keys(settings.BootstrapContainers)) {
		if container := settings.BootstrapContainers[name]; container.Mode != "off" {
			text, _ := fromBase64(container.UserData)
			b.unmodelled = append(b.unmodelled, text)
			if b.Storage == ImageVolume {
				b.Storage = AnyDisk
			}
		}
	}
}
