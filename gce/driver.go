package gce

import (
	"context"
	"log/slog"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Driver describes Compute Engine to the rest of nodeweir. Each call returns a
// driver with flag values of its own.
func Driver() cloud.Driver {
	var flags locationFlags
	return cloud.Driver{
		Schema: config.CloudSchema{
			Key:           configKey,
			Read:          readConfig,
			DiscoveryForm: discoveryForm,
			NodesHelp:     "on GCE, NAME may be a URL",
			AddFlags:      flags.addTo,
			NewFlagParser: func() config.FlagParser { return &flagParser{flags: flags} },
		},
		Open: open,
		// These are the label and the types that the autoscaler's built-in provider reports.
		Accelerators: cloud.Accelerators{
			Label: "cloud.google.com/gke-accelerator",
			Types: []string{"nvidia-tesla-k80", "nvidia-tesla-p100", "nvidia-tesla-v100", "nvidia-tesla-p4", "nvidia-tesla-t4"},
		},
	}
}

func open(ctx context.Context, section config.Cloud, _ cloud.Store, log *slog.Logger) (cloud.Cloud, error) {
	c, err := New(ctx, *section.(*Config), log)
	if err != nil {
		return nil, err
	}
	return c, nil
}
