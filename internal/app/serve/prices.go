package serve

import (
	"context"
	"log/slog"
	"time"

	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
)

// previewPriceTimeout is short, because a private network may drop the calls without an answer.
const previewPriceTimeout = 5 * time.Second

// startPrices waits for the stored prices, so that a restart does not change the first verdicts.
func (s *server) startPrices(ctx context.Context, run func(func(context.Context))) {
	fetcher, storage := price.NewFetcher(s.pools, s.Log), newPriceStorage(s.client, s.namespace)
	fetcher.Load(ctx, storage)
	run(func(ctx context.Context) { fetcher.Run(ctx, storage) })
}

// previewPrices takes the prices that an installed nodeweir has, and asks the clouds for the rest.
func previewPrices(ctx context.Context, pools *pool.Store, previewCluster *PreviewCluster, log *slog.Logger) {
	fetcher := price.NewFetcher(pools, log)
	if previewCluster != nil && previewCluster.Namespace != "" {
		fetcher.Load(ctx, newPriceStorage(previewCluster.Client, previewCluster.Namespace))
	}
	ctx, cancel := context.WithTimeout(ctx, previewPriceTimeout)
	defer cancel()
	fetcher.Fetch(ctx)
}
