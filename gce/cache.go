package gce

import (
	"context"
	"maps"
	"sync"
)

// cache keeps resources that never change. Callers that want the same one share a fetch, and
// a failure is not cached. The zero value is ready.
type cache[T any] struct {
	mu      sync.Mutex
	entries map[ref]func() (T, error)
}

func (c *cache[T]) get(ctx context.Context, get func(context.Context, ref) (T, error), r ref) (T, error) {
	c.mu.Lock()
	entry := c.entries[r]
	if entry == nil {
		entry = sync.OnceValues(func() (T, error) {
			value, err := fetch(ctx, get, r)
			if err != nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				delete(c.entries, r)
			}
			return value, err
		})
		if c.entries == nil {
			c.entries = map[ref]func() (T, error){}
		}
		c.entries[r] = entry
	}
	c.mu.Unlock()
	return entry()
}

func (c *cache[T]) keepOnly(refs map[ref]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.entries, func(r ref, _ func() (T, error)) bool { return !refs[r] })
}
