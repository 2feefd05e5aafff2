package aws

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// protectionStoreKey is the key of the protection records in a cloud.Store.
const protectionStoreKey = "scale-in-protection"

// protectionRecord lists the instances of one group that nodeweir has protected
// from scale-in. AWS does not say who set a protection, so without this record
// nodeweir could not tell its own from an operator's.
type protectionRecord struct {
	Region      string    `json:"region"`
	Group       string    `json:"group"`
	InstanceIDs []string  `json:"instanceIDs"`
	Until       time.Time `json:"until"`
}

// protectionRecords are keyed by "aws/ACCOUNT/REGION/GROUP".
type protectionRecords map[string]protectionRecord

// RecordProtectionIn makes the Cloud record its scale-in protection in a store,
// and remove the protection that other processes have recorded there. Call it
// before any other method.
func (c *Cloud) RecordProtectionIn(store cloud.Store) {
	c.protection.stores = append([]protectionStore{{store}}, c.protection.stores...)
}

// protectionStore keeps protectionRecords as JSON.
type protectionStore struct{ store cloud.Store }

func (s protectionStore) load(ctx context.Context) (protectionRecords, error) {
	text, err := s.store.Load(ctx, protectionStoreKey)
	if err != nil {
		return nil, err
	}
	return decodeRecords(text), nil
}

// update applies a change atomically. It may call change more than once.
func (s protectionStore) update(ctx context.Context, change func(protectionRecords)) error {
	return s.store.Update(ctx, protectionStoreKey, func(old string) string {
		records := decodeRecords(old)
		if change(records); len(records) == 0 {
			return ""
		}
		encoded, _ := json.Marshal(records) // Plain data always encodes.
		return string(encoded)
	})
}

// decodeRecords reads damaged text as no records, so that nodeweir removes only
// the protection that it knows to be its own.
func decodeRecords(text string) protectionRecords {
	var records protectionRecords
	if err := json.Unmarshal([]byte(text), &records); err != nil || records == nil {
		return protectionRecords{}
	}
	return records
}

// memoryStore is the cloud.Store that is used when there is no other, or it fails.
type memoryStore struct {
	mu    sync.Mutex
	texts map[string]string
}

func newMemoryStore() *memoryStore { return &memoryStore{texts: map[string]string{}} }

func (m *memoryStore) Load(_ context.Context, key string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.texts[key], nil
}

func (m *memoryStore) Update(_ context.Context, key string, change func(string) string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.texts[key] = change(m.texts[key])
	return nil
}
