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

type watcher interface {
	run(ctx context.Context)
	stale() error
}

// kind holds the objects of one resource. It stands where an informer would,
// because an informer tells neither that its watch has broken off nor how far
// its store has come, and the guard may hold a pod only when it knows both.
type kind[T object] struct {
	api      cache.Getter
	resource string
	selector string
	example  T
	log      *slog.Logger
	// slim cuts an object down in place. index hears of each change, with nil
	// for an object that is new or gone. Both are optional.
	slim  func(T)
	index func(old, current T)

	mu      *sync.RWMutex
	objects map[cache.ObjectName]T
	changed map[cache.ObjectName]T
	version string
	fault   error
}

func follow[T object](c *Cluster, log *slog.Logger, api cache.Getter, resource string, example T) *kind[T] {
	k := &kind[T]{
		api: api, resource: resource, example: example, log: log,
		mu: &c.mu, objects: map[cache.ObjectName]T{}, fault: errNotListed,
	}
	c.kinds = append(c.kinds, k)
	return k
}

func (k *kind[T]) run(ctx context.Context) {
	source := cache.NewFilteredListWatchFromClient(k.api, k.resource, metav1.NamespaceAll,
		func(options *metav1.ListOptions) { options.FieldSelector = k.selector })
	observed := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			k.beginListing()
			list, err := source.ListWithContext(ctx, options)
			if err != nil {
				k.setFault(ctx, err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			// A watch that streams the list is a listing. A server that lacks the
			// feature refuses it, and an ordinary List follows.
			if ptr.Deref(options.SendInitialEvents, false) {
				k.beginListing()
				return source.WatchWithContext(ctx, options)
			}
			events, err := source.WatchWithContext(ctx, options)
			k.setFault(ctx, err)
			return events, err
		},
	}
	cache.NewNamedReflector(k.resource, observed, k.example, k, 0).RunWithContext(ctx)
}

// beginListing makes the objects stale until Replace. A watch that the server
// ends as expired is followed by a listing, with no call having failed.
func (k *kind[T]) beginListing() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.fault == nil {
		k.fault = errNotListed
	}
}

func (k *kind[T]) setFault(ctx context.Context, fault error) {
	k.mu.Lock()
	wasSound := k.fault == nil || errors.Is(k.fault, errNotListed)
	k.fault = fault
	k.mu.Unlock()
	if fault != nil && wasSound && ctx.Err() == nil {
		k.log.Warn("cannot watch; the guard holds nothing meanwhile", "resource", k.resource, "error", fault)
	}
}

func (k *kind[T]) stale() error {
	if k.fault != nil {
		return fmt.Errorf("watching %s: %w", k.resource, k.fault)
	}
	return nil
}

func (k *kind[T]) get(name cache.ObjectName) (T, bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	obj, found := k.objects[name]
	return obj, found
}

func (k *kind[T]) all() []T {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return slices.Collect(maps.Values(k.objects))
}

func (k *kind[T]) sawUpTo(version string) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	order, err := resourceversion.CompareResourceVersion(k.version, version)
	return err == nil && order >= 0
}

// Transformer lets the reflector slim objects while it collects a streamed list.
func (k *kind[T]) Transformer() cache.TransformFunc {
	return func(obj any) (any, error) { return k.slimmed(obj), nil }
}

func (k *kind[T]) slimmed(untyped any) T {
	obj := untyped.(T) // The reflector has checked it against the example.
	obj.SetManagedFields(nil)
	if k.slim != nil {
		k.slim(obj)
	}
	return obj
}

func (k *kind[T]) Add(obj any) error { return k.Update(obj) }

func (k *kind[T]) Update(untyped any) error {
	obj := k.slimmed(untyped)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.put(obj)
	return nil
}

func (k *kind[T]) Delete(obj any) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.remove(cache.MetaObjectToName(obj.(T)))
	return nil
}

func (k *kind[T]) Replace(list []any, version string) error {
	listed := make(map[cache.ObjectName]T, len(list))
	for _, untyped := range list {
		obj := k.slimmed(untyped)
		listed[cache.MetaObjectToName(obj)] = obj
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for name := range k.objects {
		if _, stays := listed[name]; !stays {
			k.remove(name)
		}
	}
	for name, obj := range listed {
		if old, known := k.objects[name]; !known || old.GetResourceVersion() != obj.GetResourceVersion() {
			k.put(obj)
		}
	}
	k.version, k.fault = version, nil
	return nil
}

func (k *kind[T]) Resync() error { return nil }

// UpdateResourceVersion is called by the reflector after each event and bookmark.
func (k *kind[T]) UpdateResourceVersion(version string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.version = version
}

func (k *kind[T]) put(obj T) {
	name := cache.MetaObjectToName(obj)
	k.record(name, obj)
	k.objects[name] = obj
}

func (k *kind[T]) remove(name cache.ObjectName) {
	var gone T
	k.record(name, gone)
	delete(k.objects, name)
}

func (k *kind[T]) record(name cache.ObjectName, current T) {
	if k.index != nil {
		k.index(k.objects[name], current)
	}
	if k.changed != nil {
		k.changed[name] = current
	}
}
