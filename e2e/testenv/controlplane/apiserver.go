package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	aggregator "k8s.io/kube-aggregator/pkg/apiserver"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	rbac "k8s.io/kubernetes/pkg/registry/rbac/rest"
)

// startMu lets one API server start at a time. Creating one writes to process-wide registries, and
// one that is starved of CPU as it starts exits the process.
var startMu sync.Mutex

// servingPair is made once because it takes two RSA keys.
var servingPair = sync.OnceValues(func() (keyPair, error) {
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	return keyPair{cert, key}, err
})

type keyPair struct{ cert, key []byte }

func (p *ControlPlane) startAPIServer(ctx context.Context, etcd string) error {
	startMu.Lock()
	defer startMu.Unlock()

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	p.Config = &rest.Config{
		Host:           "https://" + listener.Addr().String(),
		QPS:            -1,
		ContentConfig:  rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		WarningHandler: rest.NoWarnings{},
	}
	flags, err := p.writeCredentials()
	if err == nil {
		p.Client, err = kubernetes.NewForConfig(p.Config)
	}
	if err != nil {
		return errors.Join(err, listener.Close())
	}

	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	server, err := assemble(lifetime, listener, append(flags, "--etcd-servers="+etcd))
	if err != nil {
		cancel()
		return errors.Join(err, listener.Close())
	}
	serving, exited := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() { exited(serve(lifetime, server)) }()
	p.servers = append(p.servers, func() {
		cancel()
		<-serving.Done()
	})
	// This does not wait on ctx, because a server that is stopped before it is ready exits the
	// process.
	if err := wait.PollUntilContextTimeout(serving, 250*time.Millisecond, 2*time.Minute, false, p.ready); err != nil {
		return errors.Join(err, context.Cause(serving))
	}
	return nil
}

// writeCredentials completes p.Config and returns the server's flags to match.
func (p *ControlPlane) writeCredentials() ([]string, error) {
	serving, err := servingPair()
	if err != nil {
		return nil, err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, err
	}
	p.Config.CAData, p.Config.BearerToken = serving.cert, rand.Text()

	var flags []string
	for flag, content := range map[string][]byte{
		"tls-cert-file":                    serving.cert,
		"tls-private-key-file":             serving.key,
		"service-account-key-file":         signingKey,
		"service-account-signing-key-file": signingKey,
		"token-auth-file":                  []byte(p.Config.BearerToken + ",admin,admin,system:masters\n"),
	} {
		path := filepath.Join(p.dir, flag)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return nil, err
		}
		flags = append(flags, fmt.Sprintf("--%s=%s", flag, path))
	}
	return flags, nil
}

var fixedFlags = []string{
	"--authorization-mode=RBAC",
	"--service-account-issuer=https://127.0.0.1",
	"--service-cluster-ip-range=10.0.0.0/24",
	"--advertise-address=127.0.0.1",
	"--endpoint-reconciler-type=none",
	"--enable-priority-and-fairness=false",
	"--etcd-count-metric-poll-period=0",
	"--etcd-db-metric-poll-interval=0",
	// Open watches would otherwise hold up shutdown for a minute.
	"--shutdown-send-retry-after",
	"--shutdown-watch-termination-grace-period=1s",
	// Each of these leaves work for a controller that does not run here.
	"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
}

func assemble(ctx context.Context, listener net.Listener, flags []string) (*aggregator.APIAggregator, error) {
	opts := options.NewServerRunOptions()
	flagSet := pflag.NewFlagSet("kube-apiserver", pflag.ContinueOnError)
	for _, set := range opts.Flags().FlagSets {
		flagSet.AddFlagSet(set)
	}
	if err := flagSet.Parse(append(flags, fixedFlags...)); err != nil {
		return nil, err
	}
	opts.SecureServing.Listener = listener
	if err := opts.GenericServerRunOptions.ComponentGlobalsRegistry.Set(); err != nil {
		return nil, err
	}
	completedOptions, err := opts.Complete(ctx)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(completedOptions.Validate()...); err != nil {
		return nil, err
	}
	config, err := app.NewConfig(completedOptions)
	if err != nil {
		return nil, err
	}
	// Rendering the OpenAPI documents is a third of the cost of a start.
	config.KubeAPIs.ControlPlane.Generic.SkipOpenAPIInstallation = true
	config.ApiExtensions.GenericConfig.SkipOpenAPIInstallation = true
	config.Aggregator.GenericConfig.OpenAPIConfig = nil
	// ServiceAccount makes the built-in roles instead. Nothing else needs them.
	config.KubeAPIs.ControlPlane.Generic.DisabledPostStartHooks.Insert(rbac.PostStartHookName)
	completed, err := config.Complete()
	if err != nil {
		return nil, err
	}
	return app.CreateServerChain(completed)
}

func serve(ctx context.Context, server *aggregator.APIAggregator) error {
	prepared, err := server.PrepareRun()
	if err != nil {
		return err
	}
	return prepared.Run(ctx)
}

func (p *ControlPlane) ready(ctx context.Context) (bool, error) {
	notReady := p.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	if notReady == nil {
		// This is the last namespace that the server creates at startup.
		_, notReady = p.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
	}
	return notReady == nil, nil
}
