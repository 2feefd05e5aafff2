package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // Kubeconfigs that kubectl accepts must work here too.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodeweir/nodeweir/internal/config"
)

func addPoolFlags(flags *pflag.FlagSet, source *config.Source) {
	flags.StringVar(&source.File, "config", "", "config `file`")
	addSelectionFlags(flags, source)
}

func addSelectionFlags(flags *pflag.FlagSet, source *config.Source) {
	flags.StringArrayVar(&source.Nodes, "nodes", nil, "a group to manage, as `MIN:MAX:NAME`; on GCE, NAME may be a URL (repeatable)")
	flags.StringArrayVar(&source.Discovery, "node-group-auto-discovery", nil,
		"groups to manage, as a `spec`: asg:tag=KEY,KEY=VALUE or mig:namePrefix=PREFIX,min=0,max=10 (repeatable)")
	flags.StringVar(&source.GCEProject, "gce-project", "", "`project` of the GCE groups in those flags (default: this machine's)")
	flags.StringSliceVar(&source.GCELocations, "gce-location", nil, "`zones` or regions of the GCE groups in those flags (default: this machine's zone)")
	flags.StringVar(&source.GCECloudConfig, "gce-cloud-config", "", "the built-in GCE provider's --cloud-config `file`, for its project-id and local-zone")
	flags.BoolVar(&source.Regional, "regional", false, "look for GCE groups in this machine's whole region")
}

// kubeFlags say which cluster to reach, as kubectl's do.
type kubeFlags struct {
	kubeconfig, context string
	// namespace is nodeweir's own.
	namespace string
}

func (k *kubeFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&k.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: as for kubectl, or the pod's service account)")
	flags.StringVar(&k.context, "context", "", "kubeconfig context `name`")
}

// addWithNamespace is for commands in which -n can only mean nodeweir's own.
func (k *kubeFlags) addWithNamespace(flags *pflag.FlagSet) {
	k.add(flags)
	flags.StringVarP(&k.namespace, "namespace", "n", "", "nodeweir's `namespace` (default: wherever it is found)")
}

var errNoCluster = errors.New("no cluster is configured: give --kubeconfig or set KUBECONFIG")

// connect also returns the namespace of the kubeconfig's context, or of the pod.
func (k *kubeFlags) connect() (client kubernetes.Interface, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: k.context})
	restConfig, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errNoCluster
	}
	if err == nil {
		namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, "", fmt.Errorf("kubeconfig: %w", err)
	}

	restConfig.UserAgent = "nodeweir/" + version()
	restConfig.ContentType = runtime.ContentTypeProtobuf
	restConfig.WarningHandler = rest.NoWarnings{}
	// The default of 5 a second would spend a verdict's time on its live reads.
	restConfig.QPS, restConfig.Burst = 100, 200
	client, err = kubernetes.NewForConfig(restConfig)
	return client, namespace, err
}

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

// addOutput adds -o, whose default is the first of formats.
func addOutput(flags *pflag.FlagSet, formats ...string) *choice {
	output := &choice{value: formats[0], allowed: formats}
	flags.VarP(output, "output", "o", "output format")
	return output
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice) Set(text string) error {
	if text = strings.ToLower(strings.TrimSpace(text)); !slices.Contains(c.allowed, text) {
		return fmt.Errorf("write %s", strings.Join(c.allowed, " or "))
	}
	c.value = text
	return nil
}
