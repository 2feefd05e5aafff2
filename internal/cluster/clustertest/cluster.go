// Package clustertest is a cluster in memory, for tests that need a virtual
// clock or thousands of cases, and so cannot have an API server.
package clustertest

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// Cluster offers what cluster.Cluster does, with Put and Delete for watches.
// The zero value is empty and ready.
type Cluster struct {
	mu      sync.Mutex
	version int
	err     error
	onBound func(*corev1.Pod)
	changes cluster.Changes

	pods     map[cache.ObjectName]*corev1.Pod
	nodes    map[cache.ObjectName]*corev1.Node
	claims   map[cache.ObjectName]*corev1.PersistentVolumeClaim
	csiNodes map[cache.ObjectName]*storagev1.CSINode
	volumes  map[cache.ObjectName]*corev1.PersistentVolume
}

// Put adds or replaces objects, and gives each the next resource version. The
// cluster keeps copies, so the caller may change them and put them again.
func (c *Cluster) Put(objects ...metav1.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, obj := range objects {
		c.version++
		obj.SetResourceVersion(strconv.Itoa(c.version))
		c.store(obj, false)
	}
}

// Delete removes objects.
func (c *Cluster) Delete(objects ...metav1.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, obj := range objects {
		c.version++
		c.store(obj, true)
	}
}

func (c *Cluster) store(obj metav1.Object, gone bool) {
	switch obj := obj.(type) {
	case *corev1.Pod:
		pod := obj.DeepCopy()
		cluster.StripPod(pod)
		if old := c.pods[cache.MetaObjectToName(pod)]; !gone && old != nil && old.Spec.NodeName == "" && pod.Spec.NodeName != "" && c.onBound != nil {
			c.onBound(pod)
		}
		set(pod, gone, &c.pods, &c.changes.Pods)
	case *corev1.Node:
		set(obj.DeepCopy(), gone, &c.nodes, &c.changes.Nodes)
	case *corev1.PersistentVolumeClaim:
		set(obj.DeepCopy(), gone, &c.claims, &c.changes.Claims)
	case *corev1.PersistentVolume:
		set(obj.DeepCopy(), gone, &c.volumes, &c.changes.Volumes)
	case *appsv1.DaemonSet:
		set(obj.DeepCopy(), gone, &c.changes.DaemonSets)
	case *storagev1.StorageClass:
		set(obj.DeepCopy(), gone, &c.changes.StorageClasses)
	case *storagev1.CSINode:
		set(obj.DeepCopy(), gone, &c.csiNodes, &c.changes.CSINodes)
	default:
		panic(fmt.Sprintf("clustertest cannot hold a %T", obj))
	}
}

func set[T metav1.Object](obj T, gone bool, tables ...*map[cache.ObjectName]T) {
	var value T
	if !gone {
		value = obj
	}
	for _, table := range tables {
		if *table == nil {
			*table = map[cache.ObjectName]T{}
		}
		(*table)[cache.MetaObjectToName(obj)] = value
	}
}

// TakeChanges returns the changes since the last call.
func (c *Cluster) TakeChanges() cluster.Changes {
	c.mu.Lock()
	defer c.mu.Unlock()
	changes := c.changes
	c.changes = cluster.Changes{}
	return changes
}

// Break makes the watches report an error, or work again if it is nil.
func (c *Cluster) Break(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
}

// Stale returns the error that Break set.
func (c *Cluster) Stale() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Synced reports that there is no error.
func (c *Cluster) Synced() bool { return c.Stale() == nil }

// NodesSynced is Synced.
func (c *Cluster) NodesSynced() bool { return c.Synced() }

// Nodes are all the nodes that exist.
func (c *Cluster) Nodes() (nodes []*corev1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, node := range c.nodes {
		if node != nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// SawPodsUpTo reports whether Put has handed out the version.
func (c *Cluster) SawPodsUpTo(resourceVersion string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	version, err := strconv.Atoi(resourceVersion)
	return err == nil && version <= c.version
}

// SawClaimsUpTo reports whether Put has handed out the version.
func (c *Cluster) SawClaimsUpTo(resourceVersion string) bool { return c.SawPodsUpTo(resourceVersion) }

// OnPodBound sets a function to call whenever a pending pod is bound to a node.
func (c *Cluster) OnPodBound(onBound func(*corev1.Pod)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onBound = onBound
}

// Node finds a node by its provider ID.
func (c *Cluster) Node(providerID string) (*corev1.Node, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, node := range c.nodes {
		if node != nil && node.Spec.ProviderID == providerID {
			return node, true
		}
	}
	return nil, false
}

// PodsOn are the pods that are bound to a node.
func (c *Cluster) PodsOn(nodeName string) []*corev1.Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	var pods []*corev1.Pod
	for _, pod := range c.pods {
		if pod != nil && pod.Spec.NodeName == nodeName {
			pods = append(pods, pod)
		}
	}
	return pods
}

// PendingPods returns the pods that have no node, in no order.
func (c *Cluster) PendingPods() []*corev1.Pod { return c.PodsOn("") }

// CSIDrivers names the CSI drivers that have registered on a node.
func (c *Cluster) CSIDrivers(nodeName string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cluster.DriverNames(c.csiNodes[cache.NewObjectName("", nodeName)])
}

// Claim finds a PersistentVolumeClaim.
func (c *Cluster) Claim(namespace, name string) (*corev1.PersistentVolumeClaim, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	claim := c.claims[cache.NewObjectName(namespace, name)]
	return claim, claim != nil
}

// Volume finds a PersistentVolume.
func (c *Cluster) Volume(name string) (*corev1.PersistentVolume, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	volume := c.volumes[cache.NewObjectName("", name)]
	return volume, volume != nil
}

// PersistentVolumeClaims serves live reads of claims, and nothing else.
func (c *Cluster) PersistentVolumeClaims(namespace string) corev1client.PersistentVolumeClaimInterface {
	return liveClaims{cluster: c, namespace: namespace}
}

type liveClaims struct {
	corev1client.PersistentVolumeClaimInterface
	cluster   *Cluster
	namespace string
}

func (l liveClaims) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.PersistentVolumeClaim, error) {
	if claim, found := l.cluster.Claim(l.namespace, name); found {
		return claim, nil
	}
	return nil, apierrors.NewNotFound(corev1.Resource("persistentvolumeclaims"), name)
}
