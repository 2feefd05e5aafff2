package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/app/explain"
	"github.com/nodeweir/nodeweir/internal/app/serve"
)

func newExplain() *cobra.Command {
	var from statusSource
	var namespace string
	cmd := &cobra.Command{
		Use:   "explain OBJECT",
		Short: "Say why a pod is pending, or why a node is still there",
		Long: `For a pod, say why it has no node: the state of its volume claims, whether it fits
a node now or a new node of each pool, which pool is chosen for it and why, and
whether the guard holds it. For a workload, do so for the pod that has waited longest.

For a node, say what it costs, how much of it is used, and what keeps it.

OBJECT is a pod's NAME or NAMESPACE/NAME, or KIND/NAME as for kubectl. KIND is pod,
node, deploy, sts, ds, rs, rc, job or cj. Given pool flags, use the pools that those
would manage.`,
		Example: `  nodeweir explain -n shop cart-0
  nodeweir explain -n shop deploy/web
  nodeweir explain node/ip-10-0-1-7.ec2.internal

  # Would it fit with this config?
  nodeweir explain shop/cart-0 --config new.yaml`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return oneArg("OBJECT")(cmd, args)
			}
			if _, known := explain.ParseKind(args[0]); !known {
				return fmt.Errorf("%q is not a kind that can be explained: give one pod, node or workload", args[0])
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&namespace, "namespace", "n", "", "the pod's or workload's `namespace` (default: the context's)")
	output := addOutput(flags, "text", "json")
	from.kube.add(flags)
	flags.StringVar(&from.kube.namespace, "nodeweir-namespace", "", "nodeweir's `namespace` (default: wherever it is found)")
	addPoolFlags(flags, &from.poolFlags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, contextNamespace, err := from.kube.connect()
		if err != nil {
			return err
		}
		x := explainer{cmd, &from, client}
		explanation, err := x.explain(strings.Join(args, "/"), strings.TrimSpace(namespace), contextNamespace)
		if err != nil {
			return err
		}
		if output.value == "json" {
			return printJSON(cmd, explanation)
		}
		return explanation.WriteText(cmd.OutOrStdout())
	}
	return cmd
}

// An explainer reads what one explanation needs.
type explainer struct {
	cmd    *cobra.Command
	from   *statusSource
	client kubernetes.Interface
}

type explanation interface{ WriteText(io.Writer) error }

func (x explainer) explain(arg, namespace, contextNamespace string) (explanation, error) {
	// The names of objects and namespaces have no capitals.
	prefix, name, qualified := strings.Cut(strings.ToLower(strings.TrimSpace(arg)), "/")
	kind, isKind := explain.ParseKind(prefix)
	switch {
	case !qualified:
		return x.explainObject(explain.PodKind, cmp.Or(namespace, contextNamespace), prefix)
	case !isKind && namespace != "" && namespace != prefix:
		return nil, fmt.Errorf("%q is not a pod in namespace %q: write NAME, KIND/NAME or NAMESPACE/NAME", arg, namespace)
	case !isKind:
		return x.explainObject(explain.PodKind, prefix, name)
	}
	explained, err := x.explainObject(kind, cmp.Or(namespace, contextNamespace), name)
	// A namespace may have the name of a kind, such as jobs.
	if (apierrors.IsNotFound(err) || apierrors.IsForbidden(err)) && cmp.Or(namespace, prefix) == prefix {
		if pod, podErr := x.explainObject(explain.PodKind, prefix, name); podErr == nil {
			return pod, nil
		}
	}
	return explained, err
}

func (x explainer) explainObject(kind explain.Kind, namespace, name string) (explanation, error) {
	ctx, cancel := context.WithTimeout(x.cmd.Context(), requestTimeout)
	defer cancel()
	done := showProgress(x.cmd, "reading the "+strings.ToLower(string(kind)))
	if kind == explain.NodeKind {
		node, err := x.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if done(); err != nil {
			return nil, err
		}
		return x.node(node)
	}
	if kind == explain.PodKind {
		pod, err := x.client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if done(); err != nil {
			return nil, fmt.Errorf("in namespace %q: %w", namespace, err)
		}
		return x.pod(pod)
	}
	workload, err := explain.GetWorkload(ctx, x.client, kind, namespace, name)
	if done(); err != nil {
		return nil, fmt.Errorf("in namespace %q: %w", namespace, err)
	}
	return workload.Explain(x.cmd.Context(), explain.Config{Client: x.client, Now: time.Now()}, x.pod)
}

func (x explainer) node(node *corev1.Node) (explain.NodeExplanation, error) {
	config, err := x.readClusterAndPools()
	if err != nil {
		return explain.NodeExplanation{}, err
	}
	defer showProgress(x.cmd, "trying its pods on other nodes")()
	return explain.Node(x.cmd.Context(), node, config)
}

func (x explainer) pod(pod *corev1.Pod) (explain.Explanation, error) {
	if explained, done := explain.NotWaiting(pod); done {
		return explained, nil
	}
	config, err := x.readClusterAndPools()
	if err != nil {
		return explain.Explanation{}, err
	}
	defer showProgress(x.cmd, "trying the pod on nodes and pools")()
	return explain.Pending(x.cmd.Context(), pod, config)
}

// readClusterAndPools reads the cluster and the pools.
func (x explainer) readClusterAndPools() (explain.Config, error) {
	config := explain.Config{Client: x.client}
	preview, err := x.from.watchCluster(x.cmd)
	if config.ClusterErr = err; err == nil {
		config.Cluster = preview.Cluster
	}
	if x.from.poolFlags.Given() {
		defer showProgress(x.cmd, "reading the cloud")()
		proposed, err := loadConfig(x.cmd, &x.from.poolFlags)
		if err == nil {
			config.Status, err = serve.Preview(x.cmd.Context(), proposed, preview, discardLog)
		}
		if err != nil {
			return config, err
		}
	} else {
		config.Status, config.StatusErr = x.from.installedStatus(x.cmd)
	}
	config.Now = time.Now()
	return config, nil
}
