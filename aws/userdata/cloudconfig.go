package userdata

import (
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// cloudConfig is the part of cloud-init's format that can shape a node:
// https://cloudinit.readthedocs.io/en/latest/reference/modules.html
type cloudConfig struct {
	BootCommands []commandLine `yaml:"bootcmd"`
	RunCommands  []commandLine `yaml:"runcmd"`
	Files        []struct {
		Path, Content, Encoding string
		Append                  bool
	} `yaml:"write_files"`
	Mounts [][]string
}

// commandLine is a line of shell, which cloud-config may also give as a list of arguments.
type commandLine string

func (c *commandLine) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.SequenceNode {
		return node.Decode((*string)(c))
	}
	var args []string
	err := node.Decode(&args)
	for _, arg := range args {
		*c += commandLine("'" + strings.ReplaceAll(arg, "'", `'\''`) + "' ")
	}
	return err
}

func parseCloudConfig(text string) (config cloudConfig, valid bool) {
	valid = yaml.Unmarshal([]byte(text), &config) == nil
	return config, valid
}

// runCommands joins the commands into one script, as cloud-init does.
func (b *boot) runCommands(commands []commandLine) {
	var text strings.Builder
	for _, command := range commands {
		if b.spend(len(command)) {
			text.WriteString(string(command) + "\n")
		}
	}
	b.runScript(text.String())
}

func (b *boot) applyCloudConfig(config cloudConfig) {
	for _, f := range config.Files {
		if !b.spend(len(f.Content)) {
			return
		}
		content := f.Content
		if decoded, isBase64 := fromBase64(content); isBase64 && strings.Contains(f.Encoding, "64") {
			content = decoded
		}
		if isGzip(content) {
			content, _ = b.workBudget.gunzip(content)
		}
		b.write(path.Clean(f.Path), content, f.Append)
	}
	for _, fields := range config.Mounts {
		b.mount(fields)
	}
}

// applyEksctlConfig applies eksctl's kubeletExtraConfig. Its script merges that file into the
// image's configuration with jq (eksctl-io/eksctl, pkg/nodebootstrap/assets/scripts), but an
// overrideBootstrapCommand may not.
func (b *boot) applyEksctlConfig() {
	const name = "/etc/eksctl/kubelet-extra.json"
	if content, exists := b.readAsModelled(name); exists && (b.files[name].passedToCommand || b.maybe(name)) {
		b.mergeKubeletConfig(content)
	}
}

func (b *boot) mergeKubeletConfig(text string) {
	config, err := kubelet.ParseConfig(text)
	if err != nil {
		b.unmodelled = append(b.unmodelled, text)
	}
	b.Config = b.Config.Merge(config)
}
