package price

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// checkInterval is how often the pools are checked for a price that is missing or has expired.
	checkInterval  = 5 * time.Second
	fetchTimeout   = 2 * time.Minute
	storageTimeout = 5 * time.Second
	// The delay after a failure doubles from minRetryDelay to maxRetryDelay. A permission error gets
	// maxRetryDelay at once: it is probably intentional, and each one adds to the account's audit log.
	minRetryDelay = time.Minute
	maxRetryDelay = 6 * time.Hour
	// maxStaleness is how long past its expiry a quote is still better than an estimate.
	maxStaleness = 7 * 24 * time.Hour
)

// Format is the version of the stored Records.
const Format = 1

// Record is a stored quote.
type Record struct {
	cloud.Product
	cloud.Quote
}

// Storage keeps the quotes across restarts. *state.Document is one.
type Storage interface {
	Load(ctx context.Context) ([]Record, error)
	Save(ctx context.Context, records []Record) error
}

// Pools are the pools to price. *pool.Store is one.
type Pools interface {
	Snapshot() *pool.Snapshot
	Pricer(id string) cloud.Pricer
	SetPrices(prices cloud.PriceList)
}

// Fetcher gives the pools the list prices of their instance types. A failed fetch is not reported
// as a fault, because estimates are used instead. Call its methods one at a time.
type Fetcher struct {
	pools   Pools
	log     *slog.Logger
	retries map[source]*retry

	// mu guards prices while several sources are being asked.
	mu     sync.Mutex
	prices cloud.PriceList
}

// source is where some prices come from. Spot and on-demand prices are separate sources, because
// a cloud may serve them from different APIs, and one may fail while the other works.
type source struct {
	pricer cloud.Pricer
	spot   bool
}

// retry is zero unless the last call to a source failed.
type retry struct {
	at    time.Time
	delay time.Duration
}

// NewFetcher returns a Fetcher that has no prices yet.
func NewFetcher(pools Pools, log *slog.Logger) *Fetcher {
	return &Fetcher{pools: pools, log: log, prices: cloud.PriceList{}}
}

// Load gives the pools the stored prices.
func (f *Fetcher) Load(ctx context.Context, storage Storage) {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	records, err := storage.Load(ctx)
	if err != nil && !errors.Is(err, state.ErrAbsent) {
		f.log.Info("the stored prices cannot be read, so they are fetched again", "reason", err.Error())
	}
	stored := cloud.PriceList{}
	for _, record := range records {
		stored[record.Product] = record.Quote
	}
	f.publish(stored)
}

// Run keeps the prices current, and stores them, until ctx ends.
func (f *Fetcher) Run(ctx context.Context, storage Storage) {
	lastSaveSucceeded := true
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if !f.Fetch(ctx) {
			return
		}
		err := f.save(ctx, storage)
		if err != nil && lastSaveSucceeded && ctx.Err() == nil {
			f.log.Info("prices cannot be stored, so a restart fetches them again", "reason", err.Error())
		}
		lastSaveSucceeded = err == nil
	}, checkInterval)
}

func (f *Fetcher) save(ctx context.Context, storage Storage) error {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	records := make([]Record, 0, len(f.prices))
	for product, quote := range f.prices {
		records = append(records, Record{product, quote})
	}
	return storage.Save(ctx, records)
}

// Fetch calls each source that has a missing or expired price. It asks for all of that
// source's prices, so that they expire together. It reports whether any arrived.
func (f *Fetcher) Fetch(ctx context.Context) bool {
	f.publish(nil)
	now, known := time.Now(), f.prices
	due := func(product cloud.Product) bool { return !now.Before(known[product].Expires) }

	var work sync.WaitGroup
	var fetched atomic.Bool
	retries := map[source]*retry{}
	for from, wanted := range f.wanted() {
		r := cmp.Or(f.retries[from], &retry{})
		retries[from] = r
		if products := wanted.UnsortedList(); !now.Before(r.at) && slices.ContainsFunc(products, due) {
			work.Go(func() {
				if f.fetchFrom(ctx, from, products, r) {
					fetched.Store(true)
				}
			})
		}
	}
	work.Wait()
	f.retries = retries
	return fetched.Load()
}

// wanted returns the products that the pools' prices depend on.
func (f *Fetcher) wanted() map[source]sets.Set[cloud.Product] {
	wanted := map[source]sets.Set[cloud.Product]{}
	for _, p := range f.pools.Snapshot().Pools() {
		pricer := f.pools.Pricer(p.ID)
		if pricer == nil || p.MachineSpec == nil || p.Settings.HourlyPrice != nil {
			continue
		}
		share := SpotShare(p)
		for spot, used := range map[bool]bool{true: share > 0, false: share < 1} {
			if !used {
				continue
			}
			from := source{pricer, spot}
			if wanted[from] == nil {
				wanted[from] = sets.New[cloud.Product]()
			}
			wanted[from].Insert(products(p.MachineSpec, spot)...)
		}
	}
	return wanted
}

// fetchFrom logs only the first of a run of failures.
func (f *Fetcher) fetchFrom(ctx context.Context, from source, products []cloud.Product, r *retry) (fetched bool) {
	call, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	quotes, err := from.pricer.Prices(call, products)
	log := f.log.With("region", products[0].Region, "spot", from.spot)
	if err == nil {
		if r.delay > 0 {
			log.Info("list prices are available again")
		}
		*r = retry{}
		f.publish(quotes)
		return true
	}
	if r.delay == 0 && ctx.Err() == nil {
		log.Info("list prices are unavailable, so earlier or estimated ones are used", "reason", err.Error())
	}
	r.delay = min(max(2*r.delay, minRetryDelay), maxRetryDelay)
	if errors.Is(err, cloud.ErrForbidden) {
		r.delay = maxRetryDelay
	}
	r.at = time.Now().Add(r.delay)
	return false
}

// publish adds the quotes, drops those that are too old, and tells the pools of any change.
func (f *Fetcher) publish(quotes cloud.PriceList) {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := maps.Clone(f.prices)
	maps.Copy(next, quotes)
	maps.DeleteFunc(next, func(_ cloud.Product, quote cloud.Quote) bool { return time.Since(quote.Expires) > maxStaleness })
	if len(quotes) > 0 || len(next) != len(f.prices) {
		f.prices = next
		f.pools.SetPrices(next)
	}
}
