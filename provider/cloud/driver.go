package cloud

import (
	"context"
	"log/slog"

	"github.com/nodeweir/nodeweir/internal/config"
)

// Driver is all that the rest of nodeweir knows of one cloud's package.
type Driver struct {
	// Schema is the cloud's part of the config file and of the flags.
	Schema config.CloudSchema
	// Open connects to the cloud, given a section that Schema made. The store is
	// nil if the Cloud will only be read.
	Open         func(ctx context.Context, section config.Cloud, store Store, log *slog.Logger) (Cloud, error)
	Accelerators Accelerators
}

// Accelerators is how a cloud marks nodes with GPUs, for the autoscaler.
type Accelerators struct {
	Label string
	Types []string
}

// Store keeps short texts that a Cloud needs after a restart. All Clouds and all
// replicas share it. A key must be valid as the name part of an annotation's key.
type Store interface {
	// Load returns the text under a key, or "" if there is none.
	Load(ctx context.Context, key string) (string, error)
	// Update replaces the text atomically, and removes it if change returns "".
	// It may call change more than once.
	Update(ctx context.Context, key string, change func(old string) string) error
}
