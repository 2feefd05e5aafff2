// Package kubelet reads a kubelet's flags and configuration, and works out what they leave
// for pods. Each cloud finds them in its own place.
//
// The text may sit among secrets, so no error of this package quotes more than one value,
// and a caller may choose not to show even that.
package kubelet

import (
	"cmp"
	"errors"
	"maps"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Unknown stands for text that is only worked out on the node, such as a command's output.
// It may be any part of a setting.
const Unknown = "\ue000"

// IsUnknown reports whether any part of a text is Unknown.
func IsUnknown(text string) bool { return strings.Contains(text, Unknown) }

// Settings are those that shape a kubelet's Node, as they were written. A field that is
// empty was not set.
type Settings struct {
	Labels map[string]string `yaml:"-"`
	// Taints are KEY=VALUE:EFFECT.
	Taints []string `yaml:"-"`

	MaxPods     string `yaml:"maxPods"`
	PodsPerCore string `yaml:"podsPerCore"`
	// ReservedCPUs is a set of CPUs, such as 0-1,4. It replaces the reservations of CPU.
	ReservedCPUs   string            `yaml:"reservedSystemCPUs"`
	KubeReserved   map[string]string `yaml:"kubeReserved"`
	SystemReserved map[string]string `yaml:"systemReserved"`
	EvictionHard   map[string]string `yaml:"evictionHard"`
}

// UnknownSettings are the settings of a kubelet that is configured in a way that cannot be read.
func UnknownSettings() Settings {
	return Settings{MaxPods: Unknown, KubeReserved: Pairs(Unknown), EvictionHard: Pairs(Unknown)}
}

// Config is a KubeletConfiguration, for decoding from YAML or JSON.
type Config struct {
	Fields Settings                              `yaml:",inline"`
	Taints []struct{ Key, Value, Effect string } `yaml:"registerWithTaints"`
}

// Settings returns what the configuration sets.
func (c Config) Settings() Settings {
	s := c.Fields
	for _, taint := range c.Taints {
		s.Taints = append(s.Taints, taint.Key+"="+taint.Value+":"+taint.Effect)
	}
	return s
}

// ParseConfig reads a KubeletConfiguration. With an error, it returns the part that it could read.
func ParseConfig(text string) (Settings, error) {
	var config Config
	if yaml.Unmarshal([]byte(text), &config) != nil {
		// The parser's message may quote the text.
		return config.Settings(), errors.New("not a valid kubelet configuration")
	}
	return config.Settings(), nil
}

// Merge applies a later configuration file, key by key, as the kubelet does with a drop-in.
func (s Settings) Merge(later Settings) Settings {
	later.KubeReserved = union(s.KubeReserved, later.KubeReserved)
	later.SystemReserved = union(s.SystemReserved, later.SystemReserved)
	later.EvictionHard = union(s.EvictionHard, later.EvictionHard)
	return s.Override(later)
}

// Override applies flags to a configuration. A flag replaces a whole map, so
// --kube-reserved=memory=1Gi also ends the reservation of CPU (k8s.io/component-base,
// cli/flag, MapStringString.Set).
func (s Settings) Override(flags Settings) Settings {
	s.Labels = union(s.Labels, flags.Labels)
	s.MaxPods, s.PodsPerCore, s.ReservedCPUs = cmp.Or(flags.MaxPods, s.MaxPods), cmp.Or(flags.PodsPerCore, s.PodsPerCore), cmp.Or(flags.ReservedCPUs, s.ReservedCPUs)
	if flags.Taints != nil {
		s.Taints = flags.Taints
	}
	if flags.KubeReserved != nil {
		s.KubeReserved = flags.KubeReserved
	}
	if flags.SystemReserved != nil {
		s.SystemReserved = flags.SystemReserved
	}
	if flags.EvictionHard != nil {
		s.EvictionHard = flags.EvictionHard
	}
	return s
}

// union is nil only if both maps are. It changes neither.
func union(earlier, later map[string]string) map[string]string {
	if earlier == nil {
		return later
	}
	both := maps.Clone(earlier)
	maps.Copy(both, later)
	return both
}
