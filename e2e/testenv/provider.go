package testenv

import (
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

// ID is the pool's node group ID, as the autoscaler sees it.
func (e *Environment) ID(pool string) string { return e.ids[pool] }

// Provider is a client for nodeweir's provider. Unlike the Environment's own methods, it is safe
// to use from any goroutine and returns its errors.
func (e *Environment) Provider() externalgrpc.CloudProviderClient { return e.proxy.Provider() }

// SetObserver reports the autoscaler's provider calls, and those made through Provider, to an
// observer.
func (e *Environment) SetObserver(observer autoscaler.Observer) { e.proxy.SetObserver(observer) }
