package controlplane

import (
	"context"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Cache keeps control planes for reuse, and empties each for its next test. Emptying one takes
// milliseconds, whereas starting one takes seconds. The zero value is ready to use.
type Cache struct {
	mu   sync.Mutex
	idle []*ControlPlane
}

// Acquire is like Start, but reuses an idle control plane if there is one. The caller calls
// release instead of Close.
func (c *Cache) Acquire(ctx context.Context, components ...Component) (plane *ControlPlane, release func(), err error) {
	if plane = c.take(); plane == nil {
		if plane, err = Start(ctx); err != nil {
			return nil, nil, err
		}
	}
	revision := plane.etcd.Server.KV().Rev()
	release = func() {
		plane.components.stop()
		if plane.deleteCreatedSince(context.WithoutCancel(ctx), revision) != nil {
			plane.Close()
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.idle = append(c.idle, plane)
	}
	if err := plane.Run(ctx, components...); err != nil {
		plane.Close()
		return nil, nil, err
	}
	return plane, release, nil
}

func (c *Cache) take() (plane *ControlPlane) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.idle) > 0 {
		// The one that has been idle longest is the most likely to have emptied its watch caches.
		plane, c.idle = c.idle[0], c.idle[1:]
	}
	return plane
}

// Close closes the control planes that have been released.
func (c *Cache) Close() {
	var closing sync.WaitGroup
	for plane := c.take(); plane != nil; plane = c.take() {
		closing.Go(plane.Close)
	}
	closing.Wait()
}

// deleteCreatedSince deletes every object created after a revision of etcd.
func (p *ControlPlane) deleteCreatedSince(ctx context.Context, revision int64) error {
	created, err := p.etcd.Server.Range(ctx, &etcdserverpb.RangeRequest{
		Key: []byte("/registry/"), RangeEnd: []byte("/registry0"), KeysOnly: true, MinCreateRevision: revision + 1,
	})
	if err != nil {
		return err
	}
	for _, object := range created.Kvs {
		if _, err := p.etcd.Server.DeleteRange(ctx, &etcdserverpb.DeleteRangeRequest{Key: object.Key}); err != nil {
			return err
		}
	}
	return nil
}
