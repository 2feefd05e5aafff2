// Package cluster watches the Kubernetes objects that decide where a pod fits, and
// caches only the fields that scheduling reads. It also has the predicates on nodes,
// pods and taints that the other packages share.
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
	mu     sync.RWMutex
	caches []watchedResource

	pods        *resourceCache[*corev1.Pod]
	nodes       *resourceCache[*corev1.Node]
	namespaces  *resourceCache[*corev1.Namespace]
	daemonSets  *resourceCache[*appsv1.DaemonSet]
	claims      *resourceCache[*corev1.PersistentVolumeClaim]
	volumes     *resourceCache[*corev1.PersistentVolume]
	classes     *resourceCache[*storagev1.StorageClass]
	csiNodes    *resourceCache[*storagev1.CSINode]
	drivers     *resourceCache[*storagev1.CSIDriver]
	capacities  *resourceCache[*storagev1.CSIStorageCapacity]
	attachments *resourceCache[*storagev1.VolumeAttachment]

	podsByNode map[string][]*corev1.Pod
	pending    sets.Set[*corev1.Pod]
	nodesByID  NodesByProviderID
	onBound    func(*corev1.Pod)
}

// New returns a Cluster that is empty until Run has listed the objects.
func New(client kubernetes.Interface, log *slog.Logger) *Cluster {
	c := &Cluster{podsByNode: map[string][]*corev1.Pod{}, pending: sets.New[*corev1.Pod](), nodesByID: NodesByProviderID{}}
	core, apps, storage := client.CoreV1().RESTClient(), client.AppsV1().RESTClient(), client.StorageV1().RESTClient()

	c.pods = addCache(c, log, core, "pods", &corev1.Pod{})
	c.pods.selector, c.pods.strip, c.pods.index = unfinishedPods, new(podInterner).strip, c.indexPod
	c.nodes = addCache(c, log, core, "nodes", &corev1.Node{})
	c.nodes.strip, c.nodes.index = stripNode, c.nodesByID.Replace
	c.namespaces = addCache(c, log, core, "namespaces", &corev1.Namespace{})
	c.daemonSets = addCache(c, log, apps, "daemonsets", &appsv1.DaemonSet{})
	c.claims = addCache(c, log, core, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{})
	c.volumes = addCache(c, log, core, "persistentvolumes", &corev1.PersistentVolume{})
	c.classes = addCache(c, log, storage, "storageclasses", &storagev1.StorageClass{})
	c.csiNodes = addCache(c, log, storage, "csinodes", &storagev1.CSINode{})
	c.drivers = addCache(c, log, storage, "csidrivers", &storagev1.CSIDriver{})
	c.capacities = addCache(c, log, storage, "csistoragecapacities", &storagev1.CSIStorageCapacity{})
	c.attachments = addCache(c, log, storage, "volumeattachments", &storagev1.VolumeAttachment{})
	return c
}

// Run keeps the cluster current until the context ends.
func (c *Cluster) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, rc := range c.caches {
		running.Go(func() { rc.run(ctx) })
	}
	running.Wait()
}

// Stale returns an error if any watch has not started or has failed.
func (c *Cluster) Stale() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var errs []error
	for _, rc := range c.caches {
		errs = append(errs, rc.stale())
	}
	if errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(errs) > 1 {
		return fmt.Errorf("%w (and %d more kinds)", errs[0], len(errs)-1)
	}
	return errors.Join(errs...)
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
	return c.nodesByID.Node(providerID)
}

// Nodes returns all nodes, in no order.
func (c *Cluster) Nodes() []*corev1.Node { return c.nodes.all() }

// DaemonSets returns all DaemonSets, in no order.
func (c *Cluster) DaemonSets() []*appsv1.DaemonSet { return c.daemonSets.all() }

// PodsOn returns the unfinished pods that are bound to a node, as StripPod leaves them.
func (c *Cluster) PodsOn(nodeName string) []*corev1.Pod {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.podsByNode[nodeName])
}

// PendingPods returns the pods that have no node, in no order.
func (c *Cluster) PendingPods() []*corev1.Pod {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.pending.UnsortedList()
}

// CSIDrivers names the CSI drivers that have registered on a node.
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

// SawPodsUpTo reports whether the cache has every change to a pod up to a resource
// version. If so, a pod of that version that is not in the cache has been deleted or has
// finished.
func (c *Cluster) SawPodsUpTo(resourceVersion string) bool { return c.pods.sawUpTo(resourceVersion) }

// SawClaimsUpTo is SawPodsUpTo for PersistentVolumeClaims.
func (c *Cluster) SawClaimsUpTo(resourceVersion string) bool {
	return c.claims.sawUpTo(resourceVersion)
}

// OnPodBound sets a function to call whenever a pending pod is bound to a node, however
// briefly it then runs. The function must be quick, and must not call the Cluster.
func (c *Cluster) OnPodBound(onBound func(*corev1.Pod)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onBound = onBound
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
	if old != nil && old.Spec.NodeName == "" && c.onBound != nil {
		c.onBound(pod)
	}
}
