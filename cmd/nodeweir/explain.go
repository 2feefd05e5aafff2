package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/app/explain"
	"github.com/nodeweir/nodeweir/internal/app/serve"
)

func newExplain() *cobra.Command {
	var from statusSource
	var namespace string
	cmd := &cobra.Command{
		Use:   "explain POD",
		Short: "Say why a pod is pending, and whether the guard holds it",
		Long: `Say why a pod has no node: the state of its volume claims, whether it fits a
node now or a new node of each pool, which pool is chosen for it and why, and
whether the guard holds it.

POD is NAME, pod/NAME or NAMESPACE/NAME. Given pool flags, try the pools that
those would manage.`,
		Example: `  nodeweir explain -n shop cart-0

  # Would it fit with this config?
  nodeweir explain shop/cart-0 --config new.yaml`,
		Args: oneArg("POD"),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&namespace, "namespace", "n", "", "the pod's `namespace` (default: the context's)")
	output := addOutput(flags, "text", "json")
	from.kube.add(flags)
	flags.StringVar(&from.kube.namespace, "nodeweir-namespace", "", "nodeweir's `namespace` (default: wherever it is found)")
	addPoolFlags(flags, &from.source)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, contextNamespace, err := from.kube.connect()
		if err != nil {
			return err
		}
		pod, err := getPod(cmd, client, args[0], strings.TrimSpace(namespace), contextNamespace)
		if err != nil {
			return err
		}
		explanation, explained := explain.NotWaiting(pod)
		if !explained {
			if explanation, err = explainPending(cmd, &from, client, pod); err != nil {
				return err
			}
		}
		if output.value == "json" {
			return printJSON(cmd, explanation)
		}
		return explanation.WriteText(cmd.OutOrStdout())
	}
	return cmd
}

func getPod(cmd *cobra.Command, client kubernetes.Interface, arg, namespace, contextNamespace string) (*corev1.Pod, error) {
	// The names of pods and namespaces have no capitals.
	name := strings.ToLower(strings.TrimSpace(arg))
	if prefix, rest, qualified := strings.Cut(name, "/"); qualified {
		name = rest
		switch {
		case prefix == "pod", prefix == "pods", prefix == "po":
		case namespace != "" && namespace != prefix:
			return nil, fmt.Errorf("%q is not a pod in namespace %q: write NAME, pod/NAME or NAMESPACE/NAME", arg, namespace)
		default:
			namespace = prefix
		}
	}
	namespace = cmp.Or(namespace, contextNamespace)

	defer showProgress(cmd, "reading the pod")()
	ctx, cancel := context.WithTimeout(cmd.Context(), requestTimeout)
	defer cancel()
	pod, err := client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("in namespace %q: %w", namespace, err)
	}
	return pod, nil
}

func explainPending(cmd *cobra.Command, from *statusSource, client kubernetes.Interface, pod *corev1.Pod) (explain.Explanation, error) {
	config := explain.Config{Client: client}
	preview, err := from.watchCluster(cmd)
	if config.ClusterErr = err; err == nil {
		config.Cluster = preview.Cluster
	}
	if !from.source.Given() {
		config.Status, config.StatusErr = from.installed(cmd)
	}
	defer showProgress(cmd, "trying the pod on nodes and pools")()
	if from.source.Given() {
		proposed, err := from.source.Load()
		if err == nil {
			config.Status, err = serve.Preview(cmd.Context(), proposed, preview, discardLog)
		}
		if err != nil {
			return explain.Explanation{}, err
		}
	}
	config.Now = time.Now()
	return explain.Pending(cmd.Context(), pod, config)
}
