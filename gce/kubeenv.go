package gce

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// The metadata keys that describe a node.
const (
	kubeEnvKey       = "kube-env"
	kubeLabelsKey    = "kube-labels"
	kubeletConfigKey = "kubelet-config"
)

var nodeMetadata = []string{kubeEnvKey, kubeLabelsKey, kubeletConfigKey}

const (
	resourceLabelPrefix = "clusterautoscaler-nodetemplate-resources."
	maxPodsLabel        = "cloud.google.com/gke-max-pods-per-node"
)

// kubeEnv is what a template's metadata says of its kubelet. Whatever cannot be
// read is left out with a warning, and the rest still counts.
type kubeEnv struct {
	// env is kube-env itself and vars its AUTOSCALER_ENV_VARS, by lower-case key.
	env, vars  map[string]string
	kubeLabels string
	config     kubeletConfig
	// spec receives the warnings.
	spec *cloud.MachineSpec
}

type kubeletConfig struct {
	MaxPods        string            `yaml:"maxPods"`
	KubeReserved   map[string]string `yaml:"kubeReserved"`
	SystemReserved map[string]string `yaml:"systemReserved"`
	EvictionHard   map[string]string `yaml:"evictionHard"`
}

type pair struct{ key, value string }

func parseKubeEnv(metadata map[string]string, spec *cloud.MachineSpec) kubeEnv {
	e := kubeEnv{env: map[string]string{}, vars: map[string]string{}, kubeLabels: metadata[kubeLabelsKey], spec: spec}
	// The warning leaves out the parser's message, which may quote the text, and metadata
	// can contain private keys.
	if yaml.Unmarshal([]byte(metadata[kubeletConfigKey]), &e.config) != nil {
		spec.WarnTemplate(kubeletConfigKey+": ignoring the parts that are not a valid kubelet configuration", "correct the YAML in that metadata")
	}
	for _, entry := range e.entries(strings.TrimPrefix(metadata[kubeEnvKey], "\ufeff")) {
		e.env[strings.ToLower(entry.key)] = entry.value
	}
	for _, item := range split(e.env["autoscaler_env_vars"], ";") {
		key, value, found := strings.Cut(item, "=")
		key = strings.ToLower(trim(key))
		if _, repeated := e.vars[key]; !found || repeated {
			spec.WarnTemplate(fmt.Sprintf("%s: ignoring %q in AUTOSCALER_ENV_VARS", kubeEnvKey, item), "write each KEY=VALUE once, with semicolons between them")
			continue
		}
		e.vars[key] = trim(value)
	}
	return e
}

// entries reads a YAML map of scalars. If that fails it reads line by line, so that one
// stray colon or tab does not lose the pool's taints.
func (e kubeEnv) entries(text string) []pair {
	var entries []pair
	var document map[string]yaml.Node
	if yaml.Unmarshal([]byte(text), &document) == nil {
		for _, key := range slices.Sorted(maps.Keys(document)) {
			var value string
			if node := document[key]; node.Decode(&value) == nil {
				entries = append(entries, pair{key, value})
			}
		}
		return entries
	}
	e.spec.WarnTemplate(kubeEnvKey+" is not a YAML map, so it is read line by line", "write each line as KEY: VALUE, with no tabs, and quote values that contain a colon and a space")
	for line := range strings.Lines(text) {
		if i := strings.IndexAny(line, ":="); i >= 0 {
			entries = append(entries, pair{trim(line[:i]), trim(line[i+1:])})
		}
	}
	return entries
}

func (e kubeEnv) labels() []pair {
	return pairs(e.variable("node_labels", e.env["node_labels"], e.kubeLabels))
}

func (e kubeEnv) taints() []string {
	return split(e.variable("node_taints", e.env["node_taints"], e.flag("register-with-taints")), ",")
}

// resources puts those given as labels last, since they win.
func (e kubeEnv) resources() []pair {
	resources := pairs(e.vars["extended_resources"])
	for _, label := range e.labels() {
		if name, found := strings.CutPrefix(label.key, resourceLabelPrefix); found {
			resources = append(resources, pair{name, label.value})
		}
	}
	return resources
}

func (e kubeEnv) kubeReserved() []pair {
	return pairs(e.variable("kube_reserved", e.flag("kube-reserved"), join(e.config.KubeReserved)))
}

func (e kubeEnv) systemReserved() []pair {
	return pairs(cmp.Or(e.flag("system-reserved"), join(e.config.SystemReserved)))
}

// evictionHard takes the kubelet's SIGNAL<AMOUNT as well as SIGNAL=AMOUNT.
func (e kubeEnv) evictionHard() []pair {
	return pairs(strings.ReplaceAll(e.variable("evictionhard", e.flag("eviction-hard"), join(e.config.EvictionHard)), "<", "="))
}

// maxPods returns zero if the metadata gives no limit.
func (e kubeEnv) maxPods() int64 {
	var labelled string
	for _, label := range e.labels() {
		if label.key == maxPodsLabel {
			labelled = label.value
		}
	}
	return e.count("max pods", cmp.Or(e.flag("max-pods"), e.config.MaxPods, e.env["max_pods_per_node"], labelled))
}

// variable returns an entry of AUTOSCALER_ENV_VARS, even an empty one. If there is none, it
// returns the first fallback that is not empty.
func (e kubeEnv) variable(key string, fallbacks ...string) string {
	if value, set := e.vars[key]; set {
		return value
	}
	return cmp.Or(fallbacks...)
}

// oneOf returns an autoscaler variable if it has one of the values.
func (e kubeEnv) oneOf(key string, values ...string) string {
	value := strings.ToLower(e.vars[key])
	if value != "" && !slices.Contains(values, value) {
		e.spec.WarnTemplate(fmt.Sprintf("%s: ignoring %s=%q", kubeEnvKey, key, value), "write "+strings.Join(values, " or "))
		return ""
	}
	return value
}

func (e kubeEnv) count(what, text string) int64 {
	n, err := strconv.ParseUint(trim(text), 10, 16)
	if err != nil && text != "" {
		e.spec.WarnTemplate(fmt.Sprintf("%s: ignoring %s: %q is not a count", kubeEnvKey, what, text), "write a whole number from 0 to 65535")
		return 0
	}
	return int64(n)
}

// flag returns the last value that the kubelet's command line gives a flag.
func (e kubeEnv) flag(name string) string {
	var value string
	args := strings.Fields(e.env["kubelet_args"] + " " + e.env["kubelet_test_args"])
	for i, arg := range args {
		if joined, found := strings.CutPrefix(trim(arg), "--"+name+"="); found {
			value = joined
		} else if arg == "--"+name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return trim(value)
}

// pairs reads KEY=VALUE,KEY=VALUE. A key alone has an empty value.
func pairs(list string) []pair {
	var pairs []pair
	for _, item := range split(list, ",") {
		key, value, _ := strings.Cut(item, "=")
		pairs = append(pairs, pair{trim(key), trim(value)})
	}
	return pairs
}

func join(values map[string]string) string {
	var items []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		items = append(items, key+"="+values[key])
	}
	return strings.Join(items, ",")
}

func split(list, separator string) []string {
	var items []string
	for item := range strings.SplitSeq(list, separator) {
		if item = trim(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func trim(text string) string { return strings.Trim(text, " \t\r\n\"'") }
