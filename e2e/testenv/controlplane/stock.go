package controlplane

import (
	"context"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Cache lends out control planes, and wipes each for its next user. Wiping takes
// milliseconds where a start takes seconds. The zero value is empty and ready.
type Cache struct {
	mu   sync.Mutex
	idle []*ControlPlane
}

// Acquire is like Start, but the control plane is given back rather than closed.
func (s *Cache) Acquire(ctx context.Context, components ...Component) (plane *ControlPlane, giveBack func(), err error) {
	if plane = s.take(); plane == nil {
		if plane, err = Start(ctx); err != nil {
			return nil, nil, err
		}
	}
	pristine := plane.etcd.Server.KV().Rev()
	giveBack = func() {
		plane.components.stop()
		if plane.wipeSince(context.WithoutCancel(ctx), pristine) != nil {
			plane.Close()
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.idle = append(s.idle, plane)
	}
	if err := plane.Run(ctx, components...); err != nil {
		plane.Close()
		return nil, nil, err
	}
	return plane, giveBack, nil
}

func (s *Cache) take() (plane *ControlPlane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) > 0 {
		// The one that has rested longest, whose caches have long seen the wipe.
		plane, s.idle = s.idle[0], s.idle[1:]
	}
	return plane
}

// Close closes the control planes that have been given back.
func (s *Cache) Close() {
	var closing sync.WaitGroup
	for plane := s.take(); plane != nil; plane = s.take() {
		closing.Go(plane.Close)
	}
	closing.Wait()
}

// wipeSince deletes every object created after a revision of etcd.
func (p *ControlPlane) wipeSince(ctx context.Context, revision int64) error {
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
