package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

var errNotListed = errors.New("not listed yet")

type object interface {
	runtime.Object
	metav1.Object
}

type watchedResource interface {
	run(ctx context.Context)
	list(ctx context.Context) (resource string, err error)
	stale() error
}

// resourceCache is a reflector's store for the objects of one resource. It replaces an
// informer because the guard may hold a pod only if it knows that the watch is working
// and which resource version the store has reached, and an informer reports neither.
type resourceCache[T object] struct {
	api      cache.Getter
	resource string
	selector string
	example  T
	log      *slog.Logger
	// strip removes unused fields from an object, in place. index is called for each change: old
	// is nil for a new object, and current is nil for a deleted one. Both functions are optional.
	strip func(T)
	index func(old, current T)

	mu      *sync.RWMutex
	objects map[cache.ObjectName]T
	changed map[cache.ObjectName]T
	version string
	err     error
}

func addCache[T object](c *Cluster, log *slog.Logger, api cache.Getter, resource string, example T) *resourceCache[T] {
	rc := &resourceCache[T]{
		api: api, resource: resource, example: example, log: log,
		mu: &c.mu, objects: map[cache.ObjectName]T{}, err: errNotListed,
	}
	c.caches = append(c.caches, rc)
	return rc
}

func (rc *resourceCache[T]) run(ctx context.Context) {
	source := cache.NewFilteredListWatchFromClient(rc.api, rc.resource, metav1.NamespaceAll,
		func(options *metav1.ListOptions) { options.FieldSelector = rc.selector })
	observed := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			rc.beginListing()
			list, err := source.ListWithContext(ctx, options)
			if err != nil {
				rc.setError(ctx, err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			// A watch with SendInitialEvents is a streaming list. A server without that
			// feature refuses it, and the reflector then calls List.
			if ptr.Deref(options.SendInitialEvents, false) {
				rc.beginListing()
				return source.WatchWithContext(ctx, options)
			}
			events, err := source.WatchWithContext(ctx, options)
			rc.setError(ctx, err)
			return events, err
		},
	}
	cache.NewNamedReflector(rc.resource, observed, rc.example, rc, 0).RunWithContext(ctx)
}

// beginListing marks the cache as stale until Replace. When the server ends a watch as
// expired, the reflector lists again although no call has failed.
func (rc *resourceCache[T]) beginListing() {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	if rc.err == nil {
		rc.err = errNotListed
	}
}

func (rc *resourceCache[T]) setError(ctx context.Context, err error) {
	rc.mu.Lock()
	wasHealthy := rc.err == nil || errors.Is(rc.err, errNotListed)
	rc.err = err
	rc.mu.Unlock()
	if err != nil && wasHealthy && ctx.Err() == nil {
		rc.log.Warn("cannot watch a resource, so the guard holds no pod; check nodeweir's RBAC permissions and the API server", "resource", rc.resource, "error", err)
	}
}

func (rc *resourceCache[T]) stale() error {
	if rc.err != nil {
		return fmt.Errorf("watching %s: %w", rc.resource, rc.err)
	}
	return nil
}

func (rc *resourceCache[T]) get(name cache.ObjectName) (T, bool) {
	rc.mu.RLock()
	defer rc.mu.RUnlock()
	obj, found := rc.objects[name]
	return obj, found
}

func (rc *resourceCache[T]) all() []T {
	rc.mu.RLock()
	defer rc.mu.RUnlock()
	return slices.Collect(maps.Values(rc.objects))
}

func (rc *resourceCache[T]) sawUpTo(version string) bool {
	rc.mu.RLock()
	defer rc.mu.RUnlock()
	order, err := resourceversion.CompareResourceVersion(rc.version, version)
	return err == nil && order >= 0
}

// Transformer lets the reflector strip objects while it collects a streaming list.
func (rc *resourceCache[T]) Transformer() cache.TransformFunc {
	return func(obj any) (any, error) { return rc.stripped(obj), nil }
}

func (rc *resourceCache[T]) stripped(untyped any) T {
	obj := untyped.(T) // The reflector has checked it against the example.
	obj.SetManagedFields(nil)
	if rc.strip != nil {
		rc.strip(obj)
	}
	return obj
}

func (rc *resourceCache[T]) Add(obj any) error { return rc.Update(obj) }

func (rc *resourceCache[T]) Update(untyped any) error {
	obj := rc.stripped(untyped)
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.put(obj)
	return nil
}

func (rc *resourceCache[T]) Delete(obj any) error {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.remove(cache.MetaObjectToName(obj.(T)))
	return nil
}

func (rc *resourceCache[T]) Replace(list []any, version string) error {
	listed := make(map[cache.ObjectName]T, len(list))
	for _, untyped := range list {
		obj := rc.stripped(untyped)
		listed[cache.MetaObjectToName(obj)] = obj
	}
	rc.mu.Lock()
	defer rc.mu.Unlock()
	for name := range rc.objects {
		if _, stays := listed[name]; !stays {
			rc.remove(name)
		}
	}
	for name, obj := range listed {
		if old, known := rc.objects[name]; !known || old.GetResourceVersion() != obj.GetResourceVersion() {
			rc.put(obj)
		}
	}
	rc.version, rc.err = version, nil
	return nil
}

func (rc *resourceCache[T]) Resync() error { return nil }

// UpdateResourceVersion is called by the reflector after each event and bookmark.
func (rc *resourceCache[T]) UpdateResourceVersion(version string) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	rc.version = version
}

func (rc *resourceCache[T]) put(obj T) {
	name := cache.MetaObjectToName(obj)
	rc.record(name, obj)
	rc.objects[name] = obj
}

func (rc *resourceCache[T]) remove(name cache.ObjectName) {
	var gone T
	rc.record(name, gone)
	delete(rc.objects, name)
}

func (rc *resourceCache[T]) record(name cache.ObjectName, current T) {
	if rc.index != nil {
		rc.index(rc.objects[name], current)
	}
	if rc.changed != nil {
		rc.changed[name] = current
	}
}
