package testenv

import (
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// ID is what the autoscaler knows a pool by.
func (g *Environment) ID(pool string) string { return g.ids[pool] }

// Provider makes the autoscaler's calls from any goroutine, and may fail.
func (g *Environment) Provider() externalgrpc.CloudProviderClient { return g.tap.Provider() }

// SetObserver shows w the autoscaler's provider calls, and those made through Provider.
func (g *Environment) SetObserver(w autoscaler.Observer) { g.tap.SetObserver(w) }
