package gce

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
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
	// flagsAndConfig is the kubelet's configuration, overridden by its flags.
	flagsAndConfig kubelet.Settings
	// spec receives the warnings.
	spec *cloud.MachineSpec
}

type pair struct{ key, value string }

func parseKubeEnv(metadata map[string]string, spec *cloud.MachineSpec) kubeEnv {
	e := kubeEnv{env: map[string]string{}, vars: map[string]string{}, kubeLabels: metadata[kubeLabelsKey], spec: spec}
	config, err := kubelet.ParseConfig(metadata[kubeletConfigKey])
	if err != nil {
		spec.WarnTemplate(kubeletConfigKey+": ignoring the parts that are not a valid kubelet configuration", "correct the YAML in that metadata")
	}
	for _, entry := range e.entries(strings.TrimPrefix(metadata[kubeEnvKey], "\ufeff")) {
		e.env[strings.ToLower(entry.key)] = entry.value
	}
	e.flagsAndConfig = config.Override(kubelet.ParseFlags(e.env["kubelet_args"] + " " + e.env["kubelet_test_args"]))
	for _, item := range kubelet.SplitList(e.env["autoscaler_env_vars"], ";") {
		key, value, found := strings.Cut(item, "=")
		key = strings.ToLower(kubelet.Trim(key))
		if _, repeated := e.vars[key]; !found || repeated {
			spec.WarnTemplate(fmt.Sprintf("%s: ignoring %q in AUTOSCALER_ENV_VARS", kubeEnvKey, item), "write each KEY=VALUE once, with semicolons between them")
			continue
		}
		e.vars[key] = kubelet.Trim(value)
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
			entries = append(entries, pair{kubelet.Trim(line[:i]), kubelet.Trim(line[i+1:])})
		}
	}
	return entries
}

// kubeletSettings returns the kubelet's settings. An entry of AUTOSCALER_ENV_VARS takes
// precedence, even if it is empty. Next come the older variables of kube-env, and then the kubelet's
// flags and configuration. For max pods, the flags and configuration take precedence.
func (e kubeEnv) kubeletSettings() kubelet.Settings {
	s := e.flagsAndConfig
	if labels, set := e.variable("node_labels", e.env["node_labels"], e.kubeLabels); set {
		s.Labels = kubelet.Pairs(labels)
	}
	if taints, set := e.variable("node_taints", e.env["node_taints"]); set {
		s.Taints = kubelet.SplitList(taints, ",")
	}
	if reserved, set := e.variable("kube_reserved"); set {
		s.KubeReserved = kubelet.Pairs(reserved)
	}
	// As in the built-in provider, a signal that this variable leaves out has its default.
	if thresholds, set := e.variable("evictionhard"); set {
		s.EvictionHard = kubelet.DefaultEvictionHard()
		for signal, threshold := range kubelet.Pairs(thresholds) {
			s.EvictionHard[strings.ToLower(signal)] = threshold
		}
	}
	s.MaxPods = cmp.Or(s.MaxPods, e.env["max_pods_per_node"], s.Labels[maxPodsLabel])
	return s
}

// resources returns the declared resources. One in a label overrides one in extended_resources.
func (e kubeEnv) resources() map[string]string {
	resources := kubelet.Pairs(e.vars["extended_resources"])
	for key, value := range e.kubeletSettings().Labels {
		if name, found := strings.CutPrefix(key, resourceLabelPrefix); found {
			resources[name] = value
		}
	}
	return resources
}

// variable returns an entry of AUTOSCALER_ENV_VARS, or else the first fallback that is not empty.
func (e kubeEnv) variable(key string, fallbacks ...string) (value string, set bool) {
	if value, set := e.vars[key]; set {
		return value, true
	}
	value = cmp.Or(fallbacks...)
	return value, value != ""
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

func (e kubeEnv) count(key string) int64 {
	n, err := kubelet.ParseCount(e.vars[key])
	if err != nil {
		e.warnInvalid(key, err)
	}
	return n
}

func (e kubeEnv) warnInvalid(setting string, err error) { e.spec.WarnInvalid(kubeEnvKey, setting, err) }
