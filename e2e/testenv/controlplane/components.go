package controlplane

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/scale"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/disruption"
	"k8s.io/kubernetes/pkg/controller/podautoscaler"
	"k8s.io/kubernetes/pkg/controller/podautoscaler/metrics"
	"k8s.io/kubernetes/pkg/controller/replicaset"
	"k8s.io/kubernetes/pkg/controller/statefulset"
	"k8s.io/kubernetes/pkg/controller/volume/persistentvolume"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
)

const workers = 2

// Component is a part of the control plane beyond the API server. It asks the
// factory for its informers and returns what runs it until ctx ends.
type Component func(ctx context.Context, p *ControlPlane, factory informers.SharedInformerFactory) (run func(), err error)

// Run starts more components, which run until Close. It lets a test create objects before, say,
// the scheduler acts on them.
func (p *ControlPlane) Run(ctx context.Context, components ...Component) error {
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	factory := informers.NewSharedInformerFactory(p.Client, 0)
	var started sync.WaitGroup
	p.components = append(p.components, func() {
		cancel()
		started.Wait()
		factory.Shutdown()
	})

	var runs []func()
	for _, component := range components {
		run, err := component(lifetime, p, factory)
		if err != nil {
			return fmt.Errorf("starting a component: %w", err)
		}
		runs = append(runs, run)
	}
	factory.Start(lifetime.Done())
	factory.WaitForCacheSync(ctx.Done())
	for _, run := range runs {
		started.Go(run)
	}
	return ctx.Err()
}

// SecondProfile is a schedulerName that Scheduler serves just as it does the default.
const SecondProfile = "second-profile"

// Scheduler is kube-scheduler with its default profile and SecondProfile. It
// records no Events, and retries a pod within a second rather than ten.
func Scheduler(ctx context.Context, p *ControlPlane, _ informers.SharedInformerFactory) (func(), error) {
	return newScheduler(ctx, p.Client)
}

// SchedulerWithTransport is Scheduler with a wrapper around its API traffic.
func SchedulerWithTransport(wrapper transport.WrapperFunc) Component {
	return func(ctx context.Context, p *ControlPlane, _ informers.SharedInformerFactory) (func(), error) {
		config := rest.CopyConfig(p.Config)
		config.Wrap(wrapper)
		client, err := kubernetes.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		return newScheduler(ctx, client)
	}
}

// newSchedulerMu guards the process-wide metrics that a new scheduler sets up.
var newSchedulerMu sync.Mutex

func newScheduler(ctx context.Context, client kubernetes.Interface) (func(), error) {
	defaults, err := latest.Default()
	if err != nil {
		return nil, err
	}
	second := defaults.Profiles[0].DeepCopy()
	second.SchedulerName = SecondProfile
	// Its own factory leaves out finished pods, which it would count as running.
	factory := scheduler.NewInformerFactory(client, 0, nil)
	newSchedulerMu.Lock()
	sched, err := scheduler.New(ctx, client, factory, nil,
		func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
		scheduler.WithProfiles(defaults.Profiles[0], *second), scheduler.WithPodMaxBackoffSeconds(1))
	newSchedulerMu.Unlock()
	if err != nil {
		return nil, err
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return func() { sched.Run(ctx) }, sched.WaitForHandlersSync(ctx)
}

// VolumeBinder binds claims to volumes, and hands the rest to their class's provisioner.
func VolumeBinder(ctx context.Context, p *ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	core := factory.Core().V1()
	controller, err := persistentvolume.NewController(ctx, persistentvolume.ControllerParameters{
		KubeClient:                p.Client,
		SyncPeriod:                5 * time.Second,
		VolumeInformer:            core.PersistentVolumes(),
		ClaimInformer:             core.PersistentVolumeClaims(),
		ClassInformer:             factory.Storage().V1().StorageClasses(),
		PodInformer:               core.Pods(),
		NodeInformer:              core.Nodes(),
		EnableDynamicProvisioning: true,
	})
	return func() { controller.Run(ctx) }, err
}

// StatefulSets is the StatefulSet controller.
func StatefulSets(ctx context.Context, p *ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	core, apps := factory.Core().V1(), factory.Apps().V1()
	controller := statefulset.NewStatefulSetController(ctx, core.Pods(), apps.StatefulSets(),
		core.PersistentVolumeClaims(), apps.ControllerRevisions(), p.Client)
	return func() { controller.Run(ctx, workers) }, nil
}

// ReplicaSets is the ReplicaSet controller.
func ReplicaSets(ctx context.Context, p *ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	controller := replicaset.NewReplicaSetController(ctx, factory.Apps().V1().ReplicaSets(),
		factory.Core().V1().Pods(), p.Client, replicaset.BurstReplicas)
	return func() { controller.Run(ctx, workers) }, nil
}

// Deployments is the Deployment controller, which needs ReplicaSets beside it.
func Deployments(ctx context.Context, p *ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	apps := factory.Apps().V1()
	controller, err := deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(),
		factory.Core().V1().Pods(), p.Client)
	return func() { controller.Run(ctx, workers) }, err
}

// DaemonSets is the DaemonSet controller.
func DaemonSets(ctx context.Context, p *ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	core, apps := factory.Core().V1(), factory.Apps().V1()
	controller, err := daemon.NewDaemonSetsController(ctx, apps.DaemonSets(), apps.ControllerRevisions(),
		core.Pods(), core.Nodes(), p.Client, flowcontrol.NewBackOff(time.Second, time.Minute))
	return func() { controller.Run(ctx, workers) }, err
}

// DisruptionBudgets keeps the status of PodDisruptionBudgets, which evictions obey.
func DisruptionBudgets(ctx context.Context, p *ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	mapper, scales, err := p.scales()
	if err != nil {
		return nil, err
	}
	core, apps := factory.Core().V1(), factory.Apps().V1()
	controller := disruption.NewDisruptionController(ctx, core.Pods(), factory.Policy().V1().PodDisruptionBudgets(),
		core.ReplicationControllers(), apps.ReplicaSets(), apps.Deployments(), apps.StatefulSets(),
		p.Client, mapper, scales, p.Client.Discovery())
	return func() { controller.Run(ctx, workers) }, nil
}

// HorizontalPodAutoscalers is the HPA controller, reading usage from source. It
// has the default tolerance, but syncs five times a second and waits for nothing.
func HorizontalPodAutoscalers(source metrics.MetricsClient) Component {
	const period, tolerance = 200 * time.Millisecond, 0.1
	return func(ctx context.Context, p *ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
		mapper, scales, err := p.scales()
		if err != nil {
			return nil, err
		}
		controller := podautoscaler.NewHorizontalController(ctx, p.Client.CoreV1(), scales, p.Client.AutoscalingV2(),
			mapper, source, factory.Autoscaling().V2().HorizontalPodAutoscalers(), factory.Core().V1().Pods(),
			period, 0, tolerance, 0, 0)
		return func() { controller.Run(ctx, workers) }, nil
	}
}

func (p *ControlPlane) scales() (meta.RESTMapper, scale.ScalesGetter, error) {
	discovery := p.Client.Discovery()
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discovery))
	config := rest.CopyConfig(p.Config)
	config.ContentType = "" // The scale client speaks only JSON.
	scales, err := scale.NewForConfig(config, mapper, dynamic.LegacyAPIPathResolverFunc, scale.NewDiscoveryScaleKindResolver(discovery))
	return mapper, scales, err
}
