package doctor

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"
	storageutil "k8s.io/kubernetes/pkg/apis/storage/util"
	"k8s.io/utils/ptr"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

func immediateBinding(s *snapshot) ([]Finding, error) {
	if err := cmp.Or(s.storageClasses.err, s.statefulSets.err); err != nil {
		return nil, err
	}
	immediate := map[string]bool{}
	for _, class := range s.storageClasses.items {
		immediate[class.Name] = ptr.Deref(class.VolumeBindingMode, storagev1.VolumeBindingImmediate) == storagev1.VolumeBindingImmediate
	}
	fallback := defaultClass(s.storageClasses.items)

	var users phrase.Grouping[string]
	for _, set := range s.statefulSets.items {
		for _, claim := range set.Spec.VolumeClaimTemplates {
			class := volume.GetPersistentVolumeClaimClass(&claim)
			if !volume.PersistentVolumeClaimHasClass(&claim) {
				class = fallback
			}
			if immediate[class] && ptr.Deref(set.Spec.Replicas, 1) > 0 {
				users.Add(class, set.Namespace+"/"+set.Name)
			}
		}
	}
	var findings []Finding
	for class, sets := range users.All() {
		findings = append(findings, Finding{
			Severity: Wastes, Object: "StorageClass " + class,
			Problem: "it binds volumes before their pods have a node, and is used by " + phrase.Named("StatefulSet", sets),
			Effect: "a volume may land in a zone with no room, which takes a new node; " +
				"and an unguarded autoscaler buys one whenever a claim binds in the middle of its loop",
			Fix: "recreate the class with volumeBindingMode: WaitForFirstConsumer; the volumes that exist are not affected",
		})
	}
	return findings, nil
}

// defaultClass returns the newest class that is marked as the default, as the API server does.
func defaultClass(classes []*storagev1.StorageClass) string {
	marked := slices.DeleteFunc(slices.Clone(classes), func(class *storagev1.StorageClass) bool { return !storageutil.IsDefaultAnnotation(class.ObjectMeta) })
	if len(marked) == 0 {
		return ""
	}
	return slices.MaxFunc(marked, func(a, b *storagev1.StorageClass) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).Name
}

func zonalVolumes(s *snapshot) ([]Finding, error) {
	if err := cmp.Or(s.poolsAndNodesErr(), s.pods.err, s.volumes.err); err != nil {
		return nil, err
	}
	zonesByClaim := map[types.NamespacedName]int{}
	for _, v := range s.volumes.items {
		if claim := v.Spec.ClaimRef; claim != nil {
			zonesByClaim[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = zoneCount(v)
		}
	}
	var findings []Finding
	for _, pool := range s.status.Pools {
		var tied []string
		for _, node := range s.members[pool.ID] {
			for _, p := range s.podsOn[node.Name] {
				if slices.ContainsFunc(cluster.ClaimNames(p), func(claim string) bool {
					zones := zonesByClaim[types.NamespacedName{Namespace: p.Namespace, Name: claim}]
					return zones > 0 && zones < len(pool.Zones)
				}) {
					tied = append(tied, p.Namespace+"/"+p.Name)
				}
			}
		}
		if slices.Sort(tied); len(tied) > 0 && !pool.CanChooseZones {
			findings = append(findings, Finding{
				Severity: Wastes, Object: "pool " + pool.Name,
				Problem: fmt.Sprintf("it spans %s, and a volume ties %s to a zone", phrase.All(pool.Zones), phrase.Named("pod", tied)),
				Effect:  "the cloud picks a new node's zone, so a node bought for such a pod may be of no use to it, or none is bought at all",
				Fix:     "make one pool for each zone, and give the autoscaler --balance-similar-node-groups; or on AWS, allow autoscaling:LaunchInstances and suspend AZRebalance",
			})
		}
	}
	return findings, nil
}

// zoneCount counts the zones that a volume can be mounted in. Zero stands for all.
func zoneCount(v *corev1.PersistentVolume) int {
	if v.Spec.NodeAffinity == nil || v.Spec.NodeAffinity.Required == nil {
		return 0
	}
	zones := map[string]bool{}
	for _, term := range v.Spec.NodeAffinity.Required.NodeSelectorTerms {
		i := slices.IndexFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpIn && cluster.IsZoneLabel(r.Key)
		})
		if i < 0 {
			return 0
		}
		for _, zone := range term.MatchExpressions[i].Values {
			zones[zone] = true
		}
	}
	return len(zones)
}
