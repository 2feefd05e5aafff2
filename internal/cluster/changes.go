package cluster

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"
)

// Changes are the objects that have changed. A nil value stands for a deletion.
type Changes = Objects

// Objects are Kubernetes objects, by kind and name.
type Objects struct {
	Pods           map[cache.ObjectName]*corev1.Pod
	Nodes          map[cache.ObjectName]*corev1.Node
	Namespaces     map[cache.ObjectName]*corev1.Namespace
	DaemonSets     map[cache.ObjectName]*appsv1.DaemonSet
	Claims         map[cache.ObjectName]*corev1.PersistentVolumeClaim
	Volumes        map[cache.ObjectName]*corev1.PersistentVolume
	StorageClasses map[cache.ObjectName]*storagev1.StorageClass
	CSINodes       map[cache.ObjectName]*storagev1.CSINode
	Drivers        map[cache.ObjectName]*storagev1.CSIDriver
	Capacities     map[cache.ObjectName]*storagev1.CSIStorageCapacity
	Attachments    map[cache.ObjectName]*storagev1.VolumeAttachment
}

// TakeChanges returns a consistent set of the changes since the last call. The first
// call returns every object. There must be only one caller, and it must keep calling,
// because changes accumulate until it does.
func (c *Cluster) TakeChanges() Changes {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Changes{
		Pods: c.pods.takeChanges(), Nodes: c.nodes.takeChanges(), Namespaces: c.namespaces.takeChanges(), DaemonSets: c.daemonSets.takeChanges(),
		Claims: c.claims.takeChanges(), Volumes: c.volumes.takeChanges(), StorageClasses: c.classes.takeChanges(),
		CSINodes: c.csiNodes.takeChanges(), Drivers: c.drivers.takeChanges(),
		Capacities: c.capacities.takeChanges(), Attachments: c.attachments.takeChanges(),
	}
}

func (rc *resourceCache[T]) takeChanges() map[cache.ObjectName]T {
	changed := rc.changed
	if changed == nil {
		changed = maps.Clone(rc.objects)
	}
	rc.changed = map[cache.ObjectName]T{}
	return changed
}
