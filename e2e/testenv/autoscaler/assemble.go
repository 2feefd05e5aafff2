package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/cluster-autoscaler/pkg/clusterstate"
	"sigs.k8s.io/cluster-autoscaler/pkg/clusterstate/scaleupfailures"
	caconfig "sigs.k8s.io/cluster-autoscaler/pkg/config"
	cacontext "sigs.k8s.io/cluster-autoscaler/pkg/context"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/podlistprocessor"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaleup/orchestrator"
	"sigs.k8s.io/cluster-autoscaler/pkg/debuggingsnapshot"
	"sigs.k8s.io/cluster-autoscaler/pkg/estimator"
	"sigs.k8s.io/cluster-autoscaler/pkg/expander"
	"sigs.k8s.io/cluster-autoscaler/pkg/expander/factory"
	"sigs.k8s.io/cluster-autoscaler/pkg/expander/priority"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors/nodegroupset"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors/nodeinfosprovider"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors/pods"
	"sigs.k8s.io/cluster-autoscaler/pkg/resourcequotas"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/clustersnapshot/predicate"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/clustersnapshot/store"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/framework"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/scheduling"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/backoff"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/taints"

	"github.com/nodeweir/nodeweir/e2e/testenv/chart"
)

func startLoop(ctx context.Context, config Config, flags chart.Flags) (stop func(), err error) {
	options, err := parseLoopFlags(flags)
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(config.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	client, err := Dial(config.Endpoints)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	ctx, cancel := context.WithCancel(ctx)
	release := func() {
		cancel()
		client.Close()
		_ = log.Close() // Each line is already written.
	}
	loop, err := assemble(ctx, config.Kubeconfig, options, newProvider(client.provider))
	if err != nil {
		release()
		return nil, fmt.Errorf("assembling the autoscaler: %w", err)
	}
	loop.log = slog.New(slog.NewTextHandler(log, nil))

	var running wait.Group
	running.Start(func() { wait.UntilWithContext(ctx, loop.run, options.ScanInterval) })
	return func() {
		release()
		running.Wait()
	}, nil
}

func assemble(ctx context.Context, kubeconfig string, options caconfig.AutoscalingOptions, provider *provider) (*loop, error) {
	restConfig, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfig(restConfig)
	if err != nil {
		return nil, err
	}
	informerFactory := informers.NewSharedInformerFactory(client, 0)
	handle, err := framework.NewHandle(ctx, informerFactory, nil, false, false)
	if err != nil {
		return nil, err
	}

	procs := processors.DefaultProcessors(options)
	procs.TemplateNodeInfoProvider = nodeinfosprovider.NewDefaultTemplateNodeInfoProvider(&options.NodeInfoCacheExpireTime, false)
	procs.NodeGroupSetProcessor = nodegroupset.NewDefaultNodeGroupSetProcessor(options.BalancingExtraIgnoredLabels, caconfig.NewDefaultNodeGroupDifferenceRatios())
	autoscalingCtx := &cacontext.AutoscalingContext{
		AutoscalingOptions:       options,
		AutoscalingKubeClients:   *cacontext.NewAutoscalingKubeClients(ctx, options, client, informerFactory),
		CloudProvider:            provider,
		FrameworkHandle:          handle,
		ClusterSnapshot:          predicate.NewPredicateSnapshot(store.NewDeltaSnapshotStore(), handle, false, 1, false, 0),
		DebuggingSnapshotter:     debuggingsnapshot.NewDebuggingSnapshotter(false),
		TemplateNodeInfoRegistry: nodeinfosprovider.NewTemplateNodeInfoRegistry(procs.TemplateNodeInfoProvider),
	}
	if autoscalingCtx.ExpanderStrategy, err = expanders(ctx, autoscalingCtx); err != nil {
		return nil, err
	}
	informerFactory.Start(ctx.Done())
	informerFactory.WaitForCacheSync(ctx.Done())
	return newLoop(autoscalingCtx, procs)
}

func expanders(ctx context.Context, autoscalingCtx *cacontext.AutoscalingContext) (expander.Strategy, error) {
	chain := factory.NewFactory()
	chain.RegisterDefaultExpanders(autoscalingCtx.CloudProvider, &autoscalingCtx.AutoscalingKubeClients, autoscalingCtx.ClientSet,
		autoscalingCtx.ConfigNamespace, autoscalingCtx.GRPCExpanderCert, autoscalingCtx.GRPCExpanderURL)
	// This is the default priority filter, but with an informer that can be awaited and stopped.
	chain.RegisterFilter(expander.PriorityBasedExpanderName, func() expander.Filter {
		informerFactory := informers.NewSharedInformerFactoryWithOptions(autoscalingCtx.ClientSet, 0, informers.WithNamespace(autoscalingCtx.ConfigNamespace))
		configMaps := informerFactory.Core().V1().ConfigMaps().Lister()
		informerFactory.Start(ctx.Done())
		informerFactory.WaitForCacheSync(ctx.Done())
		return priority.NewFilter(configMaps.ConfigMaps(autoscalingCtx.ConfigNamespace), autoscalingCtx.Recorder)
	})
	return chain.Build(strings.Split(autoscalingCtx.ExpanderNames, ","))
}

func newLoop(autoscalingCtx *cacontext.AutoscalingContext, procs *processors.AutoscalingProcessors) (*loop, error) {
	l := &loop{
		autoscalingCtx: autoscalingCtx,
		taints:         taints.NewTaintConfig(autoscalingCtx.AutoscalingOptions),
		failures:       scaleupfailures.NewRegistry(),
		scaleUp:        orchestrator.New(),
		events:         procs.ScaleUpStatusProcessor,
		podListProcessor: pods.NewCombinedPodListProcessor([]pods.PodListProcessor{
			podlistprocessor.NewFilterOutExpendablePodListProcessor(),
			podlistprocessor.NewFilterOutSchedulablePodListProcessor(scheduling.ScheduleAnywhere),
			podlistprocessor.NewFilterOutDaemonSetPodListProcessor(),
		}),
	}
	procs.ScaleStateNotifier.Register(l.failures)
	autoscalingCtx.ClusterStateRegistry = clusterstate.NewNotifiedClusterStateRegistry(autoscalingCtx.CloudProvider, autoscalingCtx.LogRecorder,
		backoff.NewIdBasedExponentialBackoff(5*time.Minute, 30*time.Minute, 3*time.Hour),
		procs.NodeGroupConfigProcessor, autoscalingCtx.TemplateNodeInfoRegistry,
		clusterstate.WithScaleUpFailuresRegistry(l.failures),
		clusterstate.WithScaleStateNotifier(procs.ScaleStateNotifier),
		clusterstate.WithConfig(clusterstate.ClusterStateRegistryConfig{
			MaxTotalUnreadyPercentage: autoscalingCtx.MaxTotalUnreadyPercentage,
			OkTotalUnreadyCount:       autoscalingCtx.OkTotalUnreadyCount,
		}))

	limiter := estimator.NewThresholdBasedEstimationLimiter([]estimator.Threshold{
		estimator.NewStaticThreshold(1000, 10*time.Second),
		estimator.NewSngCapacityThreshold(),
		estimator.NewClusterCapacityThreshold(),
	})
	binpacking, err := estimator.NewEstimatorBuilder(estimator.BinpackingEstimatorName, limiter, estimator.NewDecreasingPodOrderer(), nil, false)
	if err != nil {
		return nil, err
	}
	noQuotas := resourcequotas.NewTrackerFactory(resourcequotas.TrackerOptions{
		QuotaProvider:            resourcequotas.NewCombinedQuotasProvider(nil),
		CustomResourcesProcessor: procs.CustomResourcesProcessor,
	})
	l.scaleUp.Initialize(autoscalingCtx, procs, autoscalingCtx.ClusterStateRegistry, binpacking, l.taints, noQuotas)
	return l, nil
}
