// Package cloudtest is a cloud in memory, for tests that run in virtual time.
// Nothing in it happens by itself: a test launches and fails each order.
package cloudtest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Style is one of the two ways in which clouds present a group.
type Style string

// The styles.
const (
	// Counted lists instances with each group, shows an order only as a target
	// above their number, and takes absolute sizes, as AWS does.
	Counted Style = "counted"
	// Named lists no instances, names each order, and takes relative sizes, as GCE does.
	Named Style = "named"
)

// Call is a call to one method of the Cloud. ID is empty for List.
type Call struct{ Method, ID string }

// Interceptor handles a call in place of the Cloud. The call takes effect if and when apply is called.
type Interceptor func(ctx context.Context, call Call, apply func()) error

// Cloud implements cloud.Cloud.
type Cloud struct {
	style Style

	mu           sync.Mutex
	groups       map[string]*Group
	frozen       map[string]cloud.Group
	failedScopes map[string]error
	intercept    Interceptor
	calls        map[string]int
}

// New returns a cloud with no groups.
func New(style Style) *Cloud {
	return &Cloud{style: style, groups: map[string]*Group{}, calls: map[string]int{}}
}

// Add creates a group with size running instances and a maximum of 100. Its
// instances have 2 CPUs and 8 GiB, and are named ID/1, ID/2 and so on.
func (c *Cloud) Add(id string, size int) {
	capacity := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("8Gi")}
	g := &Group{
		Group:       cloud.Group{ID: id, Name: id, Scope: "zone", Max: 100},
		MachineSpec: cloud.MachineSpec{Arch: "amd64", OS: "linux", Zones: []string{"zone"}, Capacity: capacity, Allocatable: capacity.DeepCopy()},
		style:       c.style,
		byToken:     map[string]cloud.DirectLaunchResult{},
	}
	g.Resize(size)
	g.Launch(size)
	c.locked(func() { c.groups[id] = g })
}

// Remove deletes a group.
func (c *Cloud) Remove(id string) { c.locked(func() { delete(c.groups, id) }) }

// Edit changes a group as the cloud itself, or another client, would.
func (c *Cloud) Edit(id string, change func(*Group)) { c.locked(func() { change(c.groups[id]) }) }

// Actual returns a copy of a group as it really is, even while reads are frozen.
func (c *Cloud) Actual(id string) Group {
	var actual Group
	c.Edit(id, func(g *Group) {
		actual = *g
		actual.Group = g.view()
	})
	return actual
}

// Freeze makes reads report this moment until unfreeze is called.
func (c *Cloud) Freeze() (unfreeze func()) {
	c.locked(func() { c.frozen = c.visible() })
	return func() { c.locked(func() { c.frozen = nil }) }
}

// FailScopes replaces the scopes that cannot be listed.
func (c *Cloud) FailScopes(scopes map[string]error) { c.locked(func() { c.failedScopes = scopes }) }

// Intercept replaces the interceptor. Nil lets every call through.
func (c *Cloud) Intercept(intercept Interceptor) { c.locked(func() { c.intercept = intercept }) }

// Calls counts the calls to a method so far.
func (c *Cloud) Calls(method string) (n int) {
	c.locked(func() { n = c.calls[method] })
	return n
}

// List implements cloud.Cloud.
func (c *Cloud) List(ctx context.Context) (listing cloud.Listing, err error) {
	err = c.call(ctx, Call{Method: "List"}, func(*Group) {
		listing.Failed = c.failedScopes
		visible := c.visible()
		for _, id := range slices.Sorted(maps.Keys(visible)) {
			g := visible[id]
			g.LaunchError = nil
			if c.style == Named {
				g.Instances, g.InstancesListed = nil, false
			}
			if c.failedScopes[g.Scope] == nil {
				listing.Groups = append(listing.Groups, g)
			}
		}
	})
	return listing, err
}

// Read implements cloud.Cloud.
func (c *Cloud) Read(ctx context.Context, id string) (read cloud.Group, err error) {
	err = c.call(ctx, Call{"Read", id}, func(g *Group) {
		if read = g.view(); c.frozen != nil {
			read = c.frozen[id]
		}
	})
	return read, err
}

// MachineSpec implements cloud.Cloud.
func (c *Cloud) MachineSpec(ctx context.Context, read cloud.Group) (machine cloud.MachineSpec, err error) {
	err = c.call(ctx, Call{"MachineSpec", read.ID}, func(g *Group) { machine = g.MachineSpec })
	return machine, err
}

// Increase implements cloud.Cloud.
func (c *Cloud) Increase(ctx context.Context, read cloud.Group, delta int) error {
	return c.call(ctx, Call{"Increase", read.ID}, func(g *Group) {
		if c.style == Named {
			read.Target = g.Target
		}
		g.Resize(read.Target + delta)
	})
}

// LaunchDirectly implements cloud.Cloud.
func (c *Cloud) LaunchDirectly(ctx context.Context, read cloud.Group, r cloud.DirectLaunchRequest) (cloud.DirectLaunchResult, error) {
	var result cloud.DirectLaunchResult
	if err := c.call(ctx, Call{"LaunchDirectly", read.ID}, func(g *Group) { result = g.launchIn(r) }); err != nil {
		return cloud.DirectLaunchResult{}, err
	}
	return result, nil
}

// CanLaunchDirectly implements cloud.Cloud.
func (c *Cloud) CanLaunchDirectly(ctx context.Context, id string) (can bool, err error) {
	err = c.call(ctx, Call{"CanLaunchDirectly", id}, func(g *Group) { can = len(g.DirectLaunchZones) > 0 })
	return can, err
}

// Cancel implements cloud.Cloud.
func (c *Cloud) Cancel(ctx context.Context, read cloud.Group, n int, callerWaiting cloud.CallerWaiting) error {
	if err := callerWaiting.Check(); err != nil {
		return err
	}
	return c.call(ctx, Call{"Cancel", read.ID}, func(g *Group) {
		if c.style == Named {
			read.Target, n = g.Target, min(n, g.Orders())
		}
		g.Resize(read.Target - n)
	})
}

// Delete implements cloud.Cloud. A repeat lowers the target again, which is the
// worst that a cloud might do.
func (c *Cloud) Delete(ctx context.Context, read cloud.Group, instanceIDs []string, callerWaiting cloud.CallerWaiting) error {
	if err := callerWaiting.Check(); err != nil {
		return err
	}
	return c.call(ctx, Call{"Delete", read.ID}, func(g *Group) {
		for _, id := range instanceIDs {
			g.Delete(id)
		}
	})
}

func (c *Cloud) call(ctx context.Context, call Call, effect func(*Group)) error {
	var g *Group
	var intercept Interceptor
	c.locked(func() {
		c.calls[call.Method]++
		g, intercept = c.groups[call.ID], c.intercept
	})
	if g == nil && call.ID != "" {
		return fmt.Errorf("group %q: %w", call.ID, cloud.ErrNotFound)
	}
	apply := func() { c.locked(func() { effect(g) }) }
	if intercept == nil {
		apply()
		return nil
	}
	return intercept(ctx, call, apply)
}

func (c *Cloud) visible() map[string]cloud.Group {
	if c.frozen != nil {
		return c.frozen
	}
	visible := map[string]cloud.Group{}
	for id, g := range c.groups {
		visible[id] = g.view()
	}
	return visible
}

func (c *Cloud) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// On returns an Interceptor for the calls to one method, which lets others through.
func On(method string, intercept Interceptor) Interceptor {
	return func(ctx context.Context, call Call, apply func()) error {
		if call.Method == method {
			return intercept(ctx, call, apply)
		}
		apply()
		return nil
	}
}

// FailWith returns an Interceptor that fails a call with no effect.
func FailWith(err error) Interceptor {
	return func(context.Context, Call, func()) error { return err }
}

// Delay returns an Interceptor under which a call takes effect late, unless its
// context is done by then.
func Delay(d time.Duration) Interceptor {
	return func(ctx context.Context, _ Call, apply func()) error {
		select {
		case <-time.After(d):
			apply()
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
