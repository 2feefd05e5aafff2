package cluster

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// Owners reads the controllers of pods from the API server. They are asked about too
// rarely to be worth a watch.
type Owners struct{ Client kubernetes.Interface }

// WantedPods is how many unfinished pods a ReplicaSet or a Job is about to have. It is
// zero for other controllers, whose next pods may differ from their last.
func (o Owners) WantedPods(ctx context.Context, namespace string, owner metav1.OwnerReference) (int, error) {
	switch owner.APIVersion + "/" + owner.Kind {
	case "apps/v1/ReplicaSet":
		set, err := o.Client.AppsV1().ReplicaSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil || set.UID != owner.UID {
			return 0, err
		}
		return int(ptr.Deref(set.Spec.Replicas, 1)), nil
	case "batch/v1/Job":
		job, err := o.Client.BatchV1().Jobs(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil || job.UID != owner.UID {
			return 0, err
		}
		wanted := ptr.Deref(job.Spec.Parallelism, 1)
		if job.Spec.Completions != nil {
			wanted = min(wanted, *job.Spec.Completions-job.Status.Succeeded)
		}
		return int(wanted), nil
	}
	return 0, nil
}
