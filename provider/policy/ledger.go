package policy

import (
	"context"
	"fmt"
	"maps"
	"time"
)

// Format is the version of Ledger.
const Format = 1

// Removals is the last removal from each paced pool, by pool ID.
type Removals map[string]Removal

// Removal is what pacing needs to know of a pool after a restart.
type Removal struct {
	Ended time.Time `json:"ended,omitzero"`
	// UnderWay is set while a later one has begun, whose end a crash could hide.
	UnderWay bool `json:"underWay,omitempty"`
}

// Storage keeps the Ledger. Load returns an empty one if none was ever saved.
type Storage interface {
	Load(ctx context.Context) (Removals, error)
	Save(ctx context.Context, ledger Removals) error
}

// history is what is known of the removals that came before this process.
type history struct {
	started time.Time
	// recalled is nil until the Memory has been read or replaced.
	recalled map[string]time.Time
	saved    Removals
}

// lastRemoval assumes the worst until it knows: that one ended as this process began.
func (h *history) lastRemoval(poolID string) time.Time {
	if h.recalled == nil {
		return h.started
	}
	return h.recalled[poolID]
}

func (h *history) recall(stored Removals) {
	if h.recalled != nil {
		return
	}
	h.recalled, h.saved = map[string]time.Time{}, stored
	for id, removal := range stored {
		if h.recalled[id] = removal.Ended; removal.UnderWay {
			h.recalled[id] = latest(removal.Ended, h.started)
		}
	}
}

// Load reads the removals that came before this process, and writes nothing.
func (k *Controller) Load(ctx context.Context) error {
	_, err := k.load(ctx)
	return err
}

func (k *Controller) load(ctx context.Context) (Removals, error) {
	stored, err := k.memory.Load(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading past removals: %w", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.history.recall(stored)
	return stored, nil
}

// Save saves the removals seen so far, if any is news. With no paced pool
// it leaves the Memory alone.
func (k *Controller) Save(ctx context.Context) error {
	k.saving.Lock()
	defer k.saving.Unlock()
	if _, news := k.currentLedger(); !news {
		return nil
	}
	// What cannot be read is replaced, with the worst assumed of every pool.
	stored, loadErr := k.load(ctx)
	current, news := k.currentLedger()
	if !news {
		return loadErr
	}
	merged := maps.Clone(current)
	for id, removal := range merged {
		// Another replica may have seen more.
		merged[id] = Removal{latest(removal.Ended, stored[id].Ended), removal.UnderWay}
	}
	if err := k.memory.Save(ctx, merged); err != nil {
		return fmt.Errorf("saving removals: %w", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.history.recall(merged)
	k.history.saved = current
	return nil
}

func (k *Controller) currentLedger() (current Removals, news bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	current = Removals{}
	for id, s := range k.states {
		if s.pool.Settings.Removals.MinInterval == 0 {
			continue
		}
		removal, saved := Removal{latest(s.removals.last, k.history.lastRemoval(id)), len(s.removals.leaving) > 0}, k.history.saved[id]
		current[id] = removal
		news = news || removal.UnderWay != saved.UnderWay || !removal.Ended.Equal(saved.Ended)
	}
	return current, news
}
