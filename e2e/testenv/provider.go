package testenv

import (
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// ID is what the autoscaler knows a pool by.
func (g *Ground) ID(pool string) string { return g.ids[pool] }

// Provider makes the autoscaler's calls from any goroutine, and may fail.
func (g *Ground) Provider() externalgrpc.CloudProviderClient { return g.tap.Provider() }

// SetWitness shows w the autoscaler's provider calls, and those made through Provider.
func (g *Ground) SetWitness(w autoscaler.Witness) { g.tap.SetWitness(w) }
