package cluster

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"
)

// Changes holds, by kind, the objects that changed. Nil stands for a deletion.
type Changes struct {
	Pods        map[cache.ObjectName]*corev1.Pod
	Nodes       map[cache.ObjectName]*corev1.Node
	Namespaces  map[cache.ObjectName]*corev1.Namespace
	DaemonSets  map[cache.ObjectName]*appsv1.DaemonSet
	Claims      map[cache.ObjectName]*corev1.PersistentVolumeClaim
	Volumes     map[cache.ObjectName]*corev1.PersistentVolume
	Classes     map[cache.ObjectName]*storagev1.StorageClass
	CSINodes    map[cache.ObjectName]*storagev1.CSINode
	Drivers     map[cache.ObjectName]*storagev1.CSIDriver
	Capacities  map[cache.ObjectName]*storagev1.CSIStorageCapacity
	Attachments map[cache.ObjectName]*storagev1.VolumeAttachment
}

// TakeChanges returns what changed since the last call, or everything at the first,
// as of one moment. It serves one consumer, who must then keep calling.
func (c *Cluster) TakeChanges() Changes {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Changes{
		Pods: c.pods.drain(), Nodes: c.nodes.drain(), Namespaces: c.namespaces.drain(), DaemonSets: c.daemonSets.drain(),
		Claims: c.claims.drain(), Volumes: c.volumes.drain(), Classes: c.classes.drain(),
		CSINodes: c.csiNodes.drain(), Drivers: c.drivers.drain(),
		Capacities: c.capacities.drain(), Attachments: c.attachments.drain(),
	}
}

func (k *kind[T]) drain() map[cache.ObjectName]T {
	changed := k.changed
	if changed == nil {
		changed = maps.Clone(k.objects)
	}
	k.changed = map[cache.ObjectName]T{}
	return changed
}
