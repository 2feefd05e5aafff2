package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

const (
	// requestTimeout bounds each request, so that a list that hangs only skips the checks that need it.
	requestTimeout = 30 * time.Second
	// concurrentRequests bounds the reads that are made an object at a time.
	concurrentRequests = 16
)

// A snapshot is everything that the checks read.
type snapshot struct {
	now           time.Time
	serverVersion string
	status        status.Status
	statusErr     error
	budgetsErr    error

	pods           listResult[*pod]
	nodes          listResult[*corev1.Node]
	volumes        listResult[*corev1.PersistentVolume]
	storageClasses listResult[*storagev1.StorageClass]
	csiDrivers     listResult[*storagev1.CSIDriver]
	csiNodes       listResult[string]
	deployments    listResult[*appsv1.Deployment]
	statefulSets   listResult[*appsv1.StatefulSet]
	hpas           listResult[*hpa]

	// autoscalers starts with the one that uses nodeweir, if there is one.
	autoscalers, nodeweirs []*component
	// members has each pool's nodes, by pool ID. poolOf has each node's pool, by node name.
	members map[string][]member
	poolOf  map[string]*status.Pool
	podsOn  map[string][]*corev1.Pod
}

// A listResult is every object of a kind, or the error that listing them gave.
type listResult[T any] struct {
	items []T
	err   error
}

// A member is a node of a pool, with its instance.
type member struct {
	*corev1.Node
	instance status.Instance
}

func takeSnapshot(ctx context.Context, config Config) (*snapshot, error) {
	s := &snapshot{now: config.Now, status: config.Status, statusErr: config.StatusErr}
	if s.statusErr != nil {
		s.status = status.Status{}
	}
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	version, err := config.Client.Discovery().ServerVersionWithContext(bounded)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the cluster; check --kubeconfig and --context: %w", err)
	}
	s.serverVersion = version.Major + "." + version.Minor

	s.listAll(ctx, config.Client)
	s.indexNodes()
	s.findComponents()
	s.inspectComponents(ctx, config.Client)
	s.resolveHPAs(ctx, config.Client)
	return s, ctx.Err()
}

func (s *snapshot) listAll(ctx context.Context, client kubernetes.Interface) {
	core := client.CoreV1()
	var lists sync.WaitGroup
	lists.Go(func() { s.listPods(ctx, client) })
	lists.Go(func() { s.nodes = list(ctx, "nodes", core.Nodes().List, stripNode) })
	lists.Go(func() { s.volumes = list(ctx, "persistentvolumes", core.PersistentVolumes().List, stripVolume) })
	lists.Go(func() {
		s.storageClasses = list(ctx, "storageclasses", client.StorageV1().StorageClasses().List, unchanged[*storagev1.StorageClass])
	})
	lists.Go(func() {
		s.csiDrivers = list(ctx, "csidrivers", client.StorageV1().CSIDrivers().List, unchanged[*storagev1.CSIDriver])
	})
	lists.Go(func() {
		s.csiNodes = list(ctx, "csinodes", client.StorageV1().CSINodes().List, (*storagev1.CSINode).GetName)
	})
	s.listWorkloads(ctx, client, &lists)
	lists.Wait()
}

func (s *snapshot) listWorkloads(ctx context.Context, client kubernetes.Interface, lists *sync.WaitGroup) {
	apps := client.AppsV1()
	lists.Go(func() {
		s.deployments = list(ctx, "deployments", apps.Deployments("").List, unchanged[*appsv1.Deployment])
	})
	lists.Go(func() {
		s.statefulSets = list(ctx, "statefulsets", apps.StatefulSets("").List, unchanged[*appsv1.StatefulSet])
	})
	lists.Go(func() {
		s.hpas = list(ctx, "horizontalpodautoscalers", client.AutoscalingV2().HorizontalPodAutoscalers("").List,
			func(h *autoscalingv2.HorizontalPodAutoscaler) *hpa {
				return &hpa{HorizontalPodAutoscaler: h, now: s.now}
			})
	})
}

// listPods applies the drain rules to each pod before it is stripped.
func (s *snapshot) listPods(ctx context.Context, client kubernetes.Interface) {
	drain, err := disruption.ReadDrainCheck(ctx, client, s.now)
	if err != nil {
		s.budgetsErr = fmt.Errorf("cannot list poddisruptionbudgets: %w", err)
	}
	s.pods = list(ctx, "pods", client.CoreV1().Pods("").List, func(full *corev1.Pod) *pod {
		blocker, _ := drain.Pod(ctx, full)
		p := newPod(full)
		p.blocker = blocker
		return p
	})
}

// list reads a kind page by page, and stores only what keep returns for each object.
func list[List, Object runtime.Object, T any](
	ctx context.Context, resource string, page func(context.Context, metav1.ListOptions) (List, error), keep func(Object) T,
) listResult[T] {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return page(ctx, options)
	})
	var items []T
	err := pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		items = append(items, keep(object.(Object)))
		return nil
	})
	if err != nil {
		return listResult[T]{err: fmt.Errorf("cannot list %s: %w", resource, err)}
	}
	return listResult[T]{items: items}
}

func unchanged[T any](object T) T { return object }

func stripNode(node *corev1.Node) *corev1.Node {
	node.ManagedFields, node.Status.Images = nil, nil
	return node
}

func stripVolume(volume *corev1.PersistentVolume) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{ClaimRef: volume.Spec.ClaimRef, NodeAffinity: volume.Spec.NodeAffinity}}
}

func (s *snapshot) indexNodes() {
	s.members, s.poolOf, s.podsOn = map[string][]member{}, map[string]*status.Pool{}, map[string][]*corev1.Pod{}
	byProviderID := make(cluster.NodesByProviderID, len(s.nodes.items))
	for _, node := range s.nodes.items {
		byProviderID.Replace(nil, node)
	}
	for i := range s.status.Pools {
		pool := &s.status.Pools[i]
		for _, instance := range pool.Instances {
			if node, registered := byProviderID.Node(instance.ID); registered {
				s.members[pool.ID] = append(s.members[pool.ID], member{node, instance})
				s.poolOf[node.Name] = pool
			}
		}
	}
	for _, p := range s.pods.items {
		if p.Spec.NodeName != "" && !p.finished() {
			s.podsOn[p.Spec.NodeName] = append(s.podsOn[p.Spec.NodeName], p.Pod)
		}
	}
}

var errStaleStatus = errors.New("nodeweir's status is too old to compare with the cluster")

// poolsAndNodesErr returns why pools cannot be compared with their nodes, or nil.
func (s *snapshot) poolsAndNodesErr() error {
	if s.statusErr == nil && s.status.Stale(s.now) {
		return errStaleStatus
	}
	return cmp.Or(s.statusErr, s.nodes.err)
}

// isProvider reports whether an installed nodeweir is meant to be the cloud provider.
func (s *snapshot) isProvider() bool { return s.status.Server != nil && !s.status.Server.ExpanderOnly }
