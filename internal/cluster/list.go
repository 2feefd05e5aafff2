package cluster

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// pageTimeout bounds each request of List, so that a kind which hangs is left out.
const pageTimeout = 30 * time.Second

// List reads a cluster once, and needs no right to watch it. inspect sees each pod before
// it is stripped, including those that have finished. A kind that cannot be read is
// missing from the Cluster, and has an error under its resource name.
func List(ctx context.Context, client kubernetes.Interface, inspect func(*corev1.Pod)) (*Cluster, map[string]error) {
	c := New(client, slog.New(slog.DiscardHandler))
	strip := c.pods.strip
	c.pods.strip = func(pod *corev1.Pod) { inspect(pod); strip(pod) }

	unread := map[string]error{}
	var listing sync.WaitGroup
	for _, rc := range c.caches {
		listing.Go(func() {
			if resource, err := rc.list(ctx); err != nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				unread[resource] = err
			}
		})
	}
	listing.Wait()

	for name, pod := range c.pods.objects {
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			c.pods.remove(name)
		}
	}
	return c, unread
}

func (rc *resourceCache[T]) list(ctx context.Context) (resource string, err error) {
	source := cache.NewFilteredListWatchFromClient(rc.api, rc.resource, metav1.NamespaceAll, func(*metav1.ListOptions) {})
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, pageTimeout)
		defer cancel()
		return source.ListWithContext(ctx, options)
	})
	var objects []T
	err = pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(obj runtime.Object) error {
		objects = append(objects, rc.stripped(obj))
		return nil
	})

	rc.mu.Lock()
	defer rc.mu.Unlock()
	if rc.err = err; err != nil {
		return rc.resource, err
	}
	for _, obj := range objects {
		rc.put(obj)
	}
	return rc.resource, nil
}
