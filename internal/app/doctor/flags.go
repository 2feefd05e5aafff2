package doctor

import (
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/third_party/forked/golang/expansion"
)

// unknown stands for a value that comes from a Secret, a ConfigMap or a shell.
const unknown = "$"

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
		name, value, registered := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if !registered {
			if value = "true"; i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		if strings.Contains(value, "$") {
			value = unknown
		}
		name = strings.ReplaceAll(name, "_", "-")
		parsed[name] = append(parsed[name], value)
	}
	return parsed
}

// text is the flag's last value, or fallback if it was not given.
func (f flags) text(name, fallback string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return fallback
}

// is reports whether a boolean flag was explicitly set to the wanted value.
func (f flags) is(name string, wanted bool) bool {
	value, err := strconv.ParseBool(f.text(name, ""))
	return err == nil && value == wanted
}

// enabled reports whether a boolean flag is on. An unknown value counts as off,
// so that it causes no finding.
func (f flags) enabled(name string, byDefault bool) bool {
	return f.is(name, true) || byDefault && len(f[name]) == 0
}

// The methods below read an autoscaler's flags, with its own defaults.

func (p *component) provider() string { return p.flags.text("cloud-provider", "gce") }

func (p *component) expanders() []string {
	return strings.Split(p.flags.text("expander", "least-waste"), ",")
}

// featureGates holds each gate as if it were a flag.
func (p *component) featureGates() flags {
	gates := flags{}
	for gate := range strings.SplitSeq(strings.Join(p.flags["feature-gates"], ","), ",") {
		name, value, _ := strings.Cut(gate, "=")
		gates[name] = append(gates[name], value)
	}
	return gates
}

const cacheFlag = "node-info-cache-expire-time"

func (p *component) templateCache() (time.Duration, error) {
	return time.ParseDuration(p.flags.text(cacheFlag, "87600h"))
}

func (p *component) statusMap() ref {
	return ref{"ConfigMap", p.flags.text("namespace", "kube-system"), p.flags.text("status-config-map-name", "cluster-autoscaler-status")}
}

func (p *component) lease() (lease ref, elects bool) {
	return ref{"Lease", p.statusMap().namespace, p.flags.text("leader-elect-resource-name", "cluster-autoscaler")}, !p.flags.is("leader-elect", false)
}
