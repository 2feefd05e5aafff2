package main

import (
	"cmp"
	"log/slog"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/nodeweir/nodeweir/internal/app/serve"
)

const runDir = "/var/run/nodeweir"

func newServe() *cobra.Command {
	options := serve.Options{
		ProviderAddress: serve.Socket(runDir + "/provider.sock"),
		ExpanderAddress: serve.Socket(runDir + "/expander.sock"),
		Version:         version(),
	}
	var kube kubeFlags
	var level slog.Level
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve pools and the guard to Cluster Autoscaler",
		Long: `Serve pools and the guard to Cluster Autoscaler. With the default addresses, run
the autoscaler in the same pod, share ` + runDir + ` with it, and give it:

  --cloud-provider=externalgrpc
  --cloud-config=` + runDir + `/cloud-config.yaml
  --expander=grpc,least-waste
  --grpc-expander-url=unix://` + runDir + `/expander.sock
  --grpc-expander-cert=` + runDir + `/ca.crt
  --node-info-cache-expire-time=1m

Edits to the config file and the certificates take effect without a restart.`,
		Example: `  nodeweir serve --config /etc/nodeweir/config.yaml

  # With the autoscaler's own flags
  nodeweir serve --node-group-auto-discovery asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod
  nodeweir serve --node-group-auto-discovery mig:namePrefix=workers-,min=0,max=20 --gce-project acme --gce-location us-central1

  # Only the guard, beside the autoscaler's built-in provider
  nodeweir serve --config /etc/nodeweir/config.yaml --expander-only`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.Log = serve.NewLogger(cmd.ErrOrStderr(), level)
			// The scheduler's filters log far too much at the debug level.
			klog.SetSlogLogger(serve.NewLogger(cmd.ErrOrStderr(), max(level, slog.LevelInfo)))
			options.Connect = func() (kubernetes.Interface, string, error) {
				client, namespace, err := kube.connect()
				return client, cmp.Or(kube.namespace, namespace), err
			}
			return serve.Run(cmd.Context(), options)
		},
	}

	flags := cmd.Flags()
	flags.SortFlags = false
	addPoolFlags(flags, &options.Source)
	flags.BoolVar(&options.ExpanderOnly, "expander-only", false, "serve only the guard, and never write to a cloud")
	flags.Var(&options.ProviderAddress, "provider-address", "unix:///path, or host:port with mutual TLS")
	flags.Var(&options.ExpanderAddress, "expander-address", "unix:///path or host:port")
	flags.StringVar(&options.TLSDir, "tls-dir", runDir, "`directory` of the certificates, which are made if it has none")
	flags.StringSliceVar(&options.TLSHosts, "tls-host", nil, "`names` by which the autoscaler reaches a TCP address (default: the address's host)")
	flags.StringVar(&options.HTTPAddress, "http-address", ":8086", "`host:port` for /metrics, /healthz and /readyz; empty for none")
	kube.add(flags)
	flags.StringVarP(&kube.namespace, "namespace", "n", "", "`namespace` for nodeweir's ConfigMaps (default: the pod's or the context's)")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
	return cmd
}
