package aws

import (
	"context"
	"log/slog"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Driver describes AWS to the rest of nodeweir.
func Driver() cloud.Driver {
	return cloud.Driver{
		Schema: config.CloudSchema{
			Key:           configKey,
			Read:          readConfig,
			DiscoveryForm: discoveryForm,
			NewFlagParser: func() config.FlagParser { return &flagParser{} },
		},
		Open: open,
		// These are the label and the types that the autoscaler's built-in provider reports.
		Accelerators: cloud.Accelerators{
			Label: "k8s.amazonaws.com/accelerator",
			Types: []string{
				"nvidia-a10g", "nvidia-l4", "nvidia-l40s",
				"nvidia-tesla-a100", "nvidia-tesla-k80", "nvidia-tesla-p100", "nvidia-tesla-t4", "nvidia-tesla-v100",
			},
		},
	}
}

func open(ctx context.Context, section config.Cloud, store cloud.Store, log *slog.Logger) (cloud.Cloud, error) {
	c, err := New(ctx, *section.(*Config), log)
	if err != nil {
		return nil, err
	}
	if store != nil {
		c.RecordProtectionIn(store)
	}
	return c, nil
}
