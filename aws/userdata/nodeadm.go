package userdata

import (
	"cmp"
	"errors"
	"io"
	"math"
	"regexp"
	"strings"

	"github.com/google/cel-go/cel"
	"go.yaml.in/yaml/v3"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// nodeConfig is the configuration of nodeadm, which sets up Amazon Linux 2023. Paths in this
// file are in awslabs/amazon-eks-ami.
type nodeConfig struct {
	Kind string
	Spec struct {
		Instance struct {
			LocalStorage struct{ Strategy string } `yaml:"localStorage"`
		}
		Kubelet struct {
			Config            kubelet.Config
			Flags             []string
			MaxPodsExpression string `yaml:"maxPodsExpression"`
		}
	}
}

var nodeConfigVersion = regexp.MustCompile(`(?m)(^|[{,])\s*"?apiVersion"?: *["']?node\.eks\.aws/`)

func isNodeConfig(text string) bool { return nodeConfigVersion.MatchString(text) }

func parseNodeConfigs(text string) (configs []nodeConfig, valid bool) {
	for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
		var config nodeConfig
		err := documents.Decode(&config)
		if config.Kind == "NodeConfig" {
			configs = append(configs, config)
		}
		if err != nil {
			return configs, errors.Is(err, io.EOF)
		}
	}
}

// nodeadm simulates `nodeadm init --config-source file://PATH`.
func (b *boot) nodeadm(args []string) {
	for _, arg := range args {
		if _, name, found := strings.Cut(arg, "file://"); found {
			if content, exists := b.readAsModelled(name); exists {
				b.addNodeConfigs(content)
			} else {
				b.ranUnknownScript = true
			}
		}
	}
}

func (b *boot) addNodeConfigs(text string) {
	doc := &document{unpackBudget: maxUnpacked}
	doc.add("", text, 0)
	b.spend(maxUnpacked - int(doc.unpackBudget))
	b.nodeConfigs, b.unmodelled = append(b.nodeConfigs, doc.nodeConfigs...), append(b.unmodelled, doc.malformed...)
}

// applyNodeConfigs merges as nodeadm/internal/api/merge.go does: flags are appended, the
// kubelet's configuration is merged key by key, and otherwise the last value wins.
func (b *boot) applyNodeConfigs() {
	for _, text := range b.readDirAsModelled("/etc/eks/nodeadm.d") {
		b.addNodeConfigs(text)
	}
	var strategy, expression string
	for _, config := range b.nodeConfigs {
		b.family = AmazonLinux
		b.Config = b.Config.Merge(config.Spec.Kubelet.Config.Settings())
		b.addKubeletArgs(config.Spec.Kubelet.Flags...)
		strategy = cmp.Or(config.Spec.Instance.LocalStorage.Strategy, strategy)
		expression = cmp.Or(config.Spec.Kubelet.MaxPodsExpression, expression)
	}
	for _, text := range b.readDirAsModelled("/etc/kubernetes/kubelet/config.json.d") {
		b.mergeKubeletConfig(text)
	}
	b.setUpLocalDisks(strategy)
	if expression != "" {
		if b.expressions[expression] == nil {
			b.expressions[expression] = compile(expression)
		}
		b.MaxPodsExpression = b.expressions[expression]
	}
}

// Expression computes a pod limit. It is written in CEL, which has no side effects.
type Expression struct {
	// program is nil if the text is invalid, or uses a variable of a later nodeadm.
	program cel.Program
}

// compile declares the variables of nodeadm/internal/kubelet/eni_max_pods.go.
func compile(text string) *Expression {
	const maxLength, maxCost = 1000, 1000
	env, err := cel.NewEnv(cel.ParserExpressionSizeLimit(maxLength), cel.ClearMacros(),
		cel.Variable("default_enis", cel.IntType), cel.Variable("ips_per_eni", cel.IntType), cel.Variable("max_pods", cel.IntType))
	if err != nil {
		return &Expression{}
	}
	checked, issues := env.Compile(text)
	if issues.Err() != nil {
		return &Expression{}
	}
	program, _ := env.Program(checked, cel.CostLimit(maxCost)) // It is nil after an error.
	return &Expression{program}
}

// MaxPods evaluates the expression for an instance type, given the limit without it.
func (e *Expression) MaxPods(interfaces, addressesEach, defaultLimit int64) (limit int64, known bool) {
	if e.program == nil {
		return 0, false
	}
	result, _, err := e.program.Eval(map[string]any{"default_enis": interfaces, "ips_per_eni": addressesEach, "max_pods": defaultLimit})
	if err != nil {
		return 0, false
	}
	limit, _ = result.ConvertToType(cel.IntType).Value().(int64)
	return limit, limit > 0 && limit <= math.MaxUint16
}
