package policy

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/nodeweir/nodeweir/internal/times"
)

// Format is the version of the stored form of Removals.
const Format = 1

// Removals holds the last removal from each pool that has a minInterval, by pool ID.
type Removals map[string]Removal

// Removal is what minInterval needs to know about a pool after a restart. Its JSON names
// are a stored format and must not change.
type Removal struct {
	Ended time.Time `json:"ended,omitzero"`
	// UnderWay is set while a later removal is in progress, whose end a crash could hide.
	UnderWay bool `json:"underWay,omitempty"`
}

// Storage keeps Removals across restarts. Load returns none if none were ever saved.
type Storage interface {
	Load(ctx context.Context) (Removals, error)
	Save(ctx context.Context, removals Removals) error
}

// history is what is known about the removals from before this process started.
type history struct {
	started time.Time
	// loaded is nil until the Storage has been read or overwritten.
	loaded map[string]time.Time
	saved  Removals
}

// lastRemoval returns when the pool's last stored removal ended. Until that is known, it
// assumes that one ended as this process started.
func (h *history) lastRemoval(poolID string) time.Time {
	if h.loaded == nil {
		return h.started
	}
	return h.loaded[poolID]
}

func (h *history) setLoaded(stored Removals) {
	if h.loaded != nil {
		return
	}
	h.loaded, h.saved = map[string]time.Time{}, stored
	for id, removal := range stored {
		if h.loaded[id] = removal.Ended; removal.UnderWay {
			h.loaded[id] = times.Latest(removal.Ended, h.started)
		}
	}
}

// Load reads the removals from before this process started. It writes nothing.
func (c *Controller) Load(ctx context.Context) error {
	_, err := c.load(ctx)
	return err
}

func (c *Controller) load(ctx context.Context) (Removals, error) {
	stored, err := c.storage.Load(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading past removals: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history.setLoaded(stored)
	return stored, nil
}

// Save stores the removals seen so far, if they have changed. It does not touch the
// Storage unless a pool has a minInterval.
func (c *Controller) Save(ctx context.Context) error {
	c.saving.Lock()
	defer c.saving.Unlock()
	if _, changed := c.currentRemovals(); !changed {
		return nil
	}
	// An unreadable document is overwritten, assuming that every pool had a removal as
	// this process started.
	stored, loadErr := c.load(ctx)
	current, changed := c.currentRemovals()
	if !changed {
		return loadErr
	}
	merged := maps.Clone(current)
	for id, removal := range merged {
		// Another replica may have seen a later removal.
		merged[id] = Removal{times.Latest(removal.Ended, stored[id].Ended), removal.UnderWay}
	}
	if err := c.storage.Save(ctx, merged); err != nil {
		return fmt.Errorf("saving removals: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history.setLoaded(merged)
	c.history.saved = current
	return nil
}

func (c *Controller) currentRemovals() (current Removals, changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	current = Removals{}
	for id, s := range c.states {
		if s.pool.Settings.Removals.MinInterval == 0 {
			continue
		}
		removal, saved := Removal{times.Latest(s.removals.lastEndedAt, c.history.lastRemoval(id)), len(s.removals.leaving) > 0}, c.history.saved[id]
		current[id] = removal
		changed = changed || removal.UnderWay != saved.UnderWay || !removal.Ended.Equal(saved.Ended)
	}
	return current, changed
}
