package doctor

import (
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/third_party/forked/golang/expansion"
)

// unknownValue stands for a value that comes from a Secret, a ConfigMap or a shell.
const unknownValue = "$"

// flags holds the values given to each of a component's flags. pflag cannot parse
// them, because it would need the definition of every flag of every release.
type flags map[string][]string

// commandLine returns a container's command and arguments as words. It also splits
// the script of a container that starts through a shell.
func commandLine(container *corev1.Container) []string {
	literal := map[string]string{}
	for _, variable := range container.Env {
		if variable.ValueFrom == nil {
			literal[variable.Name] = variable.Value
		}
	}
	line := strings.Join(slices.Concat(container.Command, container.Args), " ")
	line = expansion.Expand(line, expansion.MappingFuncFor(literal))
	return strings.Fields(strings.NewReplacer(`"`, "", `'`, "", "\\\n", " ").Replace(line))
}

func parseFlags(words []string) flags {
	parsed := flags{}
	for i, word := range words {
		if !strings.HasPrefix(word, "-") {
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if !hasValue {
			if value = "true"; i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		if strings.Contains(value, "$") {
			value = unknownValue
		}
		name = strings.ReplaceAll(name, "_", "-")
		parsed[name] = append(parsed[name], value)
	}
	return parsed
}

// valueOr is the flag's last value, or fallback if it was not given.
func (f flags) valueOr(name, fallback string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return fallback
}

// isSetTo reports whether a boolean flag was explicitly set to the wanted value.
func (f flags) isSetTo(name string, wanted bool) bool {
	value, err := strconv.ParseBool(f.valueOr(name, ""))
	return err == nil && value == wanted
}

// enabled reports whether a boolean flag is on. An unknown value counts as off,
// so that it causes no finding.
func (f flags) enabled(name string, byDefault bool) bool {
	return f.isSetTo(name, true) || byDefault && len(f[name]) == 0
}

// The methods below read an autoscaler's flags, with its own defaults.

func (c *component) provider() string { return c.flags.valueOr("cloud-provider", "gce") }

func (c *component) expanders() []string {
	return strings.Split(c.flags.valueOr("expander", "least-waste"), ",")
}

// featureGates holds each gate as if it were a flag.
func (c *component) featureGates() flags {
	gates := flags{}
	for gate := range strings.SplitSeq(strings.Join(c.flags["feature-gates"], ","), ",") {
		name, value, _ := strings.Cut(gate, "=")
		gates[name] = append(gates[name], value)
	}
	return gates
}

const cacheExpiryFlag = "node-info-cache-expire-time"

func (c *component) templateCacheExpiry() (time.Duration, error) {
	return time.ParseDuration(c.flags.valueOr(cacheExpiryFlag, "87600h"))
}

func (c *component) statusConfigMap() ref {
	return ref{"ConfigMap", c.flags.valueOr("namespace", "kube-system"), c.flags.valueOr("status-config-map-name", "cluster-autoscaler-status")}
}

func (c *component) lease() (lease ref, elects bool) {
	return ref{"Lease", c.statusConfigMap().namespace, c.flags.valueOr("leader-elect-resource-name", "cluster-autoscaler")}, !c.flags.isSetTo("leader-elect", false)
}
