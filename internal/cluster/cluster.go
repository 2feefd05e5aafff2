// Package cluster watches the Kubernetes objects that decide where a pod fits,
// and keeps of each only what that decision reads.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const unfinishedPods = "status.phase!=Succeeded,status.phase!=Failed"

// Cluster is the latest known state of a cluster. It is safe for concurrent
// use. The objects that it returns are shared, and must not be modified.
type Cluster struct {
	mu    sync.RWMutex
	kinds []watcher

	pods        *kind[*corev1.Pod]
	nodes       *kind[*corev1.Node]
	namespaces  *kind[*corev1.Namespace]
	daemonSets  *kind[*appsv1.DaemonSet]
	claims      *kind[*corev1.PersistentVolumeClaim]
	volumes     *kind[*corev1.PersistentVolume]
	classes     *kind[*storagev1.StorageClass]
	csiNodes    *kind[*storagev1.CSINode]
	drivers     *kind[*storagev1.CSIDriver]
	capacities  *kind[*storagev1.CSIStorageCapacity]
	attachments *kind[*storagev1.VolumeAttachment]

	podsByNode map[string][]*corev1.Pod
	pending    sets.Set[*corev1.Pod]
	machines   NodesByProviderID
	onPlaced   func(*corev1.Pod)
}

// New returns a Cluster that is empty until Run has listed the objects.
func New(client kubernetes.Interface, log *slog.Logger) *Cluster {
	c := &Cluster{podsByNode: map[string][]*corev1.Pod{}, pending: sets.New[*corev1.Pod](), machines: NodesByProviderID{}}
	core, apps, storage := client.CoreV1().RESTClient(), client.AppsV1().RESTClient(), client.StorageV1().RESTClient()

	c.pods = follow(c, log, core, "pods", &corev1.Pod{})
	c.pods.selector, c.pods.slim, c.pods.index = unfinishedPods, new(replicas).slim, c.indexPod
	c.nodes = follow(c, log, core, "nodes", &corev1.Node{})
	c.nodes.slim, c.nodes.index = slimNode, c.machines.Replace
	c.namespaces = follow(c, log, core, "namespaces", &corev1.Namespace{})
	c.daemonSets = follow(c, log, apps, "daemonsets", &appsv1.DaemonSet{})
	c.claims = follow(c, log, core, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{})
	c.volumes = follow(c, log, core, "persistentvolumes", &corev1.PersistentVolume{})
	c.classes = follow(c, log, storage, "storageclasses", &storagev1.StorageClass{})
	c.csiNodes = follow(c, log, storage, "csinodes", &storagev1.CSINode{})
	c.drivers = follow(c, log, storage, "csidrivers", &storagev1.CSIDriver{})
	c.capacities = follow(c, log, storage, "csistoragecapacities", &storagev1.CSIStorageCapacity{})
	c.attachments = follow(c, log, storage, "volumeattachments", &storagev1.VolumeAttachment{})
	return c
}

// Run keeps the cluster current until the context ends.
func (c *Cluster) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, k := range c.kinds {
		running.Go(func() { k.run(ctx) })
	}
	running.Wait()
}

// Stale says which watches have not started or have broken off, if any.
func (c *Cluster) Stale() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var faults []error
	for _, k := range c.kinds {
		faults = append(faults, k.stale())
	}
	if faults = slices.DeleteFunc(faults, func(err error) bool { return err == nil }); len(faults) > 1 {
		return fmt.Errorf("%w (and %d more kinds)", faults[0], len(faults)-1)
	}
	return errors.Join(faults...)
}

// Synced reports whether every kind has been listed and is being watched.
func (c *Cluster) Synced() bool { return c.Stale() == nil }

// NodesSynced is Synced for nodes alone.
func (c *Cluster) NodesSynced() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.nodes.stale() == nil
}

// Node finds a node by its provider ID.
func (c *Cluster) Node(providerID string) (*corev1.Node, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.machines.Node(providerID)
}

// Nodes are all nodes, in no order.
func (c *Cluster) Nodes() []*corev1.Node { return c.nodes.all() }

// DaemonSets are all DaemonSets, in no order.
func (c *Cluster) DaemonSets() []*appsv1.DaemonSet { return c.daemonSets.all() }

// PodsOn are the unfinished pods that are bound to a node, as StripPod leaves them.
func (c *Cluster) PodsOn(nodeName string) []*corev1.Pod {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.podsByNode[nodeName])
}

// PendingPods are those that have no node, in no order.
func (c *Cluster) PendingPods() []*corev1.Pod {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.pending.UnsortedList()
}

// CSIDrivers names those that have registered on a node.
func (c *Cluster) CSIDrivers(nodeName string) []string {
	csiNode, _ := c.csiNodes.get(cache.NewObjectName("", nodeName))
	return DriverNames(csiNode)
}

// Claim finds a PersistentVolumeClaim.
func (c *Cluster) Claim(namespace, name string) (*corev1.PersistentVolumeClaim, bool) {
	return c.claims.get(cache.NewObjectName(namespace, name))
}

// Volume finds a PersistentVolume.
func (c *Cluster) Volume(name string) (*corev1.PersistentVolume, bool) {
	return c.volumes.get(cache.NewObjectName("", name))
}

// SawPodsUpTo reports whether every change to a pod up to a resource version
// has arrived. A pod of that version that is then absent has really gone.
func (c *Cluster) SawPodsUpTo(resourceVersion string) bool { return c.pods.sawUpTo(resourceVersion) }

// SawClaimsUpTo is SawPodsUpTo for PersistentVolumeClaims.
func (c *Cluster) SawClaimsUpTo(resourceVersion string) bool {
	return c.claims.sawUpTo(resourceVersion)
}

// OnPodBound sets the function that hears of each pending pod that gets a node,
// however briefly it then runs. It must be quick, and not call the Cluster.
func (c *Cluster) OnPodBound(placed func(*corev1.Pod)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onPlaced = placed
}

func (c *Cluster) indexPod(old, pod *corev1.Pod) {
	delete(c.pending, old)
	if old != nil && old.Spec.NodeName != "" {
		name := old.Spec.NodeName
		c.podsByNode[name] = slices.DeleteFunc(c.podsByNode[name], func(p *corev1.Pod) bool { return p == old })
		if len(c.podsByNode[name]) == 0 {
			delete(c.podsByNode, name)
		}
	}
	if pod == nil {
		return
	}
	if pod.Spec.NodeName == "" {
		c.pending.Insert(pod)
		return
	}
	c.podsByNode[pod.Spec.NodeName] = append(c.podsByNode[pod.Spec.NodeName], pod)
	if old != nil && old.Spec.NodeName == "" && c.onPlaced != nil {
		c.onPlaced(pod)
	}
}
