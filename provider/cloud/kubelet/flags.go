package kubelet

import (
	"cmp"
	"strings"
)

// ParseFlags reads a kubelet's command line. If a flag for labels, reservations or thresholds is
// repeated, its values are merged. For any other flag, the last value wins.
func ParseFlags(commandLine string) Settings {
	var s Settings
	args := SplitList(strings.Join(strings.Fields(commandLine), "\n"), "\n")
	for i := 0; i < len(args); i++ {
		if strings.HasPrefix(args[i], Unknown) {
			s = s.Merge(UnknownSettings())
			continue
		}
		name, value, joined := strings.Cut(args[i], "=")
		if !joined && strings.HasPrefix(name, "-") && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			i++
			value = args[i]
		}
		s = s.Merge(flag(strings.ReplaceAll(name, "_", "-"), Trim(value)))
	}
	return s
}

func flag(name, value string) (s Settings) {
	switch name {
	case "--node-labels":
		s.Labels = Pairs(value)
	case "--register-with-taints":
		s.Taints = append([]string{}, SplitList(value, ",")...)
	case "--max-pods":
		// No kubelet starts with an empty limit, so the value must come from a variable that is set elsewhere.
		s.MaxPods = cmp.Or(value, Unknown)
	case "--pods-per-core":
		s.PodsPerCore = value
	case "--reserved-cpus":
		s.ReservedCPUs = value
	case "--kube-reserved":
		s.KubeReserved = Pairs(value)
	case "--system-reserved":
		s.SystemReserved = Pairs(value)
	case "--eviction-hard":
		s.EvictionHard = Pairs(value)
	}
	return s
}

// Pairs reads KEY=VALUE,KEY=VALUE, or a threshold's KEY<VALUE. A key alone has an empty value.
func Pairs(list string) map[string]string {
	pairs := map[string]string{}
	for _, item := range SplitList(list, ",") {
		key, value, _ := strings.Cut(strings.Replace(item, "<", "=", 1), "=")
		pairs[Trim(key)] = Trim(value)
	}
	return pairs
}

// SplitList splits a list, trims its items and drops the empty ones.
func SplitList(list, separator string) []string {
	var items []string
	for item := range strings.SplitSeq(list, separator) {
		if item = Trim(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Trim removes the spaces and quotes around a text.
func Trim(text string) string { return strings.Trim(text, " \t\r\n\"'") }
