// Package serve puts nodeweir's components together and runs them.
package serve

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/certs"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider"
	"github.com/nodeweir/nodeweir/provider/backoff"
	"github.com/nodeweir/nodeweir/provider/demand"
	"github.com/nodeweir/nodeweir/provider/disruption"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/saved"
	"github.com/nodeweir/nodeweir/provider/template"
)

// Options are what Run needs.
type Options struct {
	Source config.Source

	ProviderAddress, ExpanderAddress Address
	// HTTPAddress serves metrics and probes. Empty serves none.
	HTTPAddress string
	TLSDir      string
	// TLSHosts are the names by which the autoscaler reaches a TCP address.
	TLSHosts []string
	// ExpanderOnly runs the guard beside another provider. The cloud is only read.
	ExpanderOnly bool

	// Connect reaches the cluster, and names the namespace for nodeweir's state.
	// It is called once the config has been checked.
	Connect func() (client kubernetes.Interface, namespace string, err error)
	Version string
	Log     *slog.Logger
}

// A server is one run of nodeweir.
type server struct {
	Options
	client    kubernetes.Interface
	namespace string
	replica   string
	started   time.Time
	// gpuLabel is the label that the autoscaler asks for once, and keeps until it restarts.
	gpuLabel string

	metrics  *prometheus.Registry
	tasks    *taskRunner
	reloader *reloader
	certs    *certs.Store
	pause    *state.Pause

	cluster    *cluster.Cluster
	pools      *pool.Store
	templates  *template.Store
	backoffs   *backoff.Tracker
	saved      *saved.Counter
	guard      *guard.Guard
	provider   *provider.Server
	policy     *policy.Controller
	disruption *disruption.Controller
	demand     *demand.Controller

	// discoveryMu keeps the discovery at startup from overwriting the pools that a config reload has found.
	discoveryMu sync.Mutex
	ready       atomic.Bool
	// cloudConfigReady is set after ready, once the cloud config is written.
	// The autoscaler starts when /readyz passes, and exits without that file.
	cloudConfigReady atomic.Bool
	// lastCall is when the autoscaler last called either service.
	lastCall atomic.Pointer[time.Time]
	// pod is nodeweir's own, once it has been read.
	pod        atomic.Pointer[corev1.Pod]
	background sync.WaitGroup
}

// Run serves until ctx ends, and then finishes the calls in progress.
// It fails only on a mistake in its setup. During an outage it keeps retrying.
func Run(ctx context.Context, options Options) error {
	s := &server{Options: options, started: time.Now(), metrics: newRegistry(options.Version)}
	s.tasks = newTaskRunner(s.Log, s.metrics)
	s.lastCall.Store(&time.Time{})

	var err error
	if s.reloader, err = newReloader(s.Source, s.Log, s.reconfigure); err != nil {
		return err
	}
	if s.client, s.namespace, err = s.Connect(); err != nil {
		return err
	}
	if s.replica, err = os.Hostname(); err != nil {
		return fmt.Errorf("cannot read the host name, which identifies this replica: %w", err)
	}
	// Listening comes first, so that a second nodeweir touches no file of the first.
	listeners, err := s.listen(ctx)
	if err != nil {
		return err
	}
	defer listeners.close()
	if err := s.openCerts(); err != nil {
		return err
	}

	// The components outlive ctx, because the calls in progress still need them.
	componentsCtx, stopComponents := context.WithCancel(context.WithoutCancel(ctx))
	defer s.background.Wait()
	defer stopComponents()
	if err := s.assemble(componentsCtx, s.reloader.current()); err != nil {
		return err
	}

	s.Log.Info("starting", s.addresses(listeners), "version", s.Version, "namespace", s.namespace)
	running, ctx := errgroup.WithContext(ctx)
	s.serveGRPC(ctx, running, listeners)
	s.serveHTTP(ctx, running, listeners.http)
	running.Go(func() error {
		if !s.start(ctx, componentsCtx) {
			return nil
		}
		return s.stayReady(ctx, listeners)
	})
	return running.Wait()
}

func (s *server) openCerts() error {
	tlsConfig := certs.Config{Dir: s.TLSDir, Hosts: s.ExpanderAddress.dialHosts(s.TLSHosts)}
	if tlsConfig.Client = !s.ExpanderOnly && s.ProviderAddress.tcp(); tlsConfig.Client {
		tlsConfig.Hosts = slices.Compact(slices.Concat(tlsConfig.Hosts, s.ProviderAddress.dialHosts(s.TLSHosts)))
	}
	var err error
	if s.certs, err = certs.Open(tlsConfig); err != nil {
		return err
	}
	return s.certs.RemoveCloudConfig()
}

// assemble creates the components without starting them.
func (s *server) assemble(ctx context.Context, cfg config.Config) error {
	defer s.showProgress("the clouds' settings")()
	clouds, err := s.openClouds(ctx, cfg.Clouds)
	if err != nil {
		return err
	}
	s.cluster = cluster.New(s.client, s.Log)
	scheduler, err := scheduling.New(ctx, s.cluster)
	if err != nil {
		return err
	}
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: s.client.CoreV1().Events("")})
	recorder := safeRecorder{events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "nodeweir"})}

	s.pause = state.NewPause(s.client, s.namespace)
	s.pools = pool.New(pool.Config{Clouds: clouds, Rules: cfg.Pools, Nodes: s.cluster, Log: s.Log, Metrics: s.metrics})
	s.templates = newTemplates(s.pools, s.cluster, s.client, s.namespace, s.Log)
	s.backoffs = backoff.New(func() []*pool.Pool { return s.pools.Snapshot().Pools() })
	s.saved = saved.New(saved.Config{Pools: s.pools, UnneededTime: s.unneededTime})
	s.guard = guard.New(guard.Config{
		Settings: cfg.Guard, ExpanderOnly: s.ExpanderOnly, Paused: s.pause.Paused,
		Cluster: s.cluster, Scheduler: scheduler, Claims: s.client.CoreV1(), Owners: cluster.Owners{Client: s.client},
		Pools: s.pools, Templates: s.templates, OnAvoided: s.saved.Avoided,
		Events: recorder, Log: s.Log, Metrics: s.metrics,
	})
	s.assembleDemand(recorder)
	s.assemblePolicy(scheduler, recorder)
	gpus := accelerators(cfg.Clouds)
	s.gpuLabel = gpus[0].Label
	s.provider = provider.NewServer(provider.Config{
		Pools: s.pools, Templates: s.templates, Lifecycle: s.templates, Guard: s.guard, Minimums: s.policy, Nodes: s.cluster,
		OnLoop: s.demand.StartLoop, Zones: s.zonesForIncrease, HasAlternative: s.guard.HasAlternative, Accelerators: gpus, Log: s.Log, Metrics: s.metrics,
	})
	s.registerMetrics()
	return nil
}

func newTemplates(pools *pool.Store, c *cluster.Cluster, client kubernetes.Interface, namespace string, log *slog.Logger) *template.Store {
	return template.New(template.Config{Pools: pools, Cluster: c, Storage: newTemplateStorage(client, namespace), Log: log})
}

// stayReady marks the server ready and writes the cloud config. It removes that
// file again when ctx ends.
func (s *server) stayReady(ctx context.Context, l listeners) error {
	s.ready.Store(true)
	if l.provider != nil {
		if err := s.certs.WriteCloudConfig(s.ProviderAddress.dialTarget(l.provider, s.TLSHosts)); err != nil && !s.certs.ExternallyManaged() {
			return fmt.Errorf("write %s: %w", certs.CloudConfig, err)
		} else if err != nil {
			s.Log.Info("the certificates' directory is read-only, so the autoscaler needs a cloud config of its own", "error", err.Error())
		}
	}
	s.cloudConfigReady.Store(true)
	s.Log.Info("ready", s.addresses(l), "pools", len(s.pools.Snapshot().Pools()), "guard", s.reloader.current().Guard.Mode)

	<-ctx.Done()
	s.Log.Info("shutting down")
	return s.certs.RemoveCloudConfig()
}
