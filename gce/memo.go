package gce

import (
	"context"
	"maps"
	"sync"
)

// memo holds resources that never change. Callers that want the same one share
// a fetch, and a failure is not kept. The zero value is ready.
type memo[T any] struct {
	mu      sync.Mutex
	entries map[ref]func() (T, error)
}

func (m *memo[T]) get(ctx context.Context, get func(context.Context, ref) (T, error), r ref) (T, error) {
	m.mu.Lock()
	entry := m.entries[r]
	if entry == nil {
		entry = sync.OnceValues(func() (T, error) {
			value, err := fetch(ctx, get, r)
			if err != nil {
				m.mu.Lock()
				defer m.mu.Unlock()
				delete(m.entries, r)
			}
			return value, err
		})
		if m.entries == nil {
			m.entries = map[ref]func() (T, error){}
		}
		m.entries[r] = entry
	}
	m.mu.Unlock()
	return entry()
}

func (m *memo[T]) keep(refs map[ref]bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.entries, func(r ref, _ func() (T, error)) bool { return !refs[r] })
}
