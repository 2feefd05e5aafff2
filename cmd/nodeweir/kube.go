package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // Kubeconfigs that kubectl accepts must work here too.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodeweir/nodeweir/internal/state"
)

// requestTimeout bounds a command's few small requests to the API server.
const requestTimeout = 30 * time.Second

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

func (k *kubeFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: k.context})
}

// contextName is the name of the kubeconfig's context. It is empty in a pod.
func (k *kubeFlags) contextName() string {
	raw, _ := k.loader().RawConfig() // connect reports a broken kubeconfig.
	return cmp.Or(k.context, raw.CurrentContext)
}

// connect returns a client, and the namespace of the kubeconfig's context, or of the pod.
func (k *kubeFlags) connect() (client kubernetes.Interface, namespace string, err error) {
	loader := k.loader()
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
	// At client-go's default of 5 requests a second, the guard's direct reads would
	// use up the time that it has for a verdict.
	restConfig.QPS, restConfig.Burst = 100, 200
	client, err = kubernetes.NewForConfig(restConfig)
	return client, namespace, err
}

// connectToInstalled connects, and finds the namespace of the installed nodeweir.
func (k *kubeFlags) connectToInstalled(ctx context.Context) (client kubernetes.Interface, namespace string, err error) {
	if client, namespace, err = k.connect(); err != nil {
		return nil, "", err
	}
	namespace, err = k.findNamespace(ctx, client, namespace)
	return client, namespace, err
}

func (k *kubeFlags) findNamespace(ctx context.Context, client kubernetes.Interface, contextNamespace string) (string, error) {
	if k.namespace != "" {
		return k.namespace, nil
	}
	return state.Locate(ctx, client, contextNamespace, metav1.NamespaceSystem)
}
