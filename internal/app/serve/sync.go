package serve

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

// syncTimeoutPerNode extends the timeout for each node, because a cluster's pods take far longer to
// list than its nodes. It is about five times as long as one node's pods take to list on two cores.
const syncTimeoutPerNode = 20 * time.Millisecond

// A clusterCache is a view of the cluster that may still be syncing.
// *cluster.Cluster is one.
type clusterCache interface {
	Stale() error
	Nodes() []*corev1.Node
}

// awaitSync waits for the cache to sync, or returns why it has not. The timeout
// grows with the number of nodes seen so far. A forbidden watch ends the wait at once.
func awaitSync(ctx context.Context, cache clusterCache, baseTimeout time.Duration) error {
	began := time.Now()
	var stale error
	// If ctx ends, stale still says what was missing, which is the more useful error.
	_ = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		stale = cache.Stale()
		return stale == nil || apierrors.IsForbidden(stale) ||
			time.Since(began) >= baseTimeout+time.Duration(len(cache.Nodes()))*syncTimeoutPerNode, nil
	})
	return stale
}
