package serve

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// patiencePerNode allows for a cluster's pods, which take far longer to list
// than its nodes. It is about five times what they take on two cores.
const patiencePerNode = 20 * time.Millisecond

// A view is a cluster that is being loaded. *cluster.Cluster is one.
type view interface {
	Stale() error
	Nodes() []*corev1.Node
}

// awaitSync returns why the view is still incomplete, if it is. Its patience
// grows with the nodes that it has seen, and it has none with a forbidden watch.
func awaitSync(ctx context.Context, v view, patience time.Duration) error {
	began := time.Now()
	for {
		stale := v.Stale()
		if stale == nil || apierrors.IsForbidden(stale) {
			return stale
		}
		if time.Since(began) >= patience+time.Duration(len(v.Nodes()))*patiencePerNode || !sleep(ctx, 20*time.Millisecond) {
			return stale
		}
	}
}
