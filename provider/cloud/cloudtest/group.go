package cloudtest

import (
	"slices"
	"strconv"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Group is the real state of a group. Its Instances include orders in either style.
type Group struct {
	cloud.Group
	MachineSpec cloud.MachineSpec
	// Terminated are the instances that were deleted by name, and TerminatedByCloud those that
	// the cloud chose to terminate because the target was lowered.
	Terminated, TerminatedByCloud []string
	// Stock, if it has a zone, is how many more instances Cloud.LaunchDirectly can get there.
	Stock map[string]int
	// ThrottledLaunches is how many more launches are answered with a throttled result.
	ThrottledLaunches int

	style   Style
	serial  int
	byToken map[string]cloud.DirectLaunchResult
}

// Resize sets the target. Going down, it drops orders and then terminates instances.
func (g *Group) Resize(target int) {
	for ; g.Target < target; g.Target++ {
		g.serial++
		g.Instances = append(g.Instances, cloud.Instance{ID: g.ID + "/" + strconv.Itoa(g.serial), State: cloud.Ordered})
	}
	for ; g.Target > target; g.Target-- {
		i := g.first(cloud.Ordered)
		if i < 0 {
			i = g.first(cloud.Running)
			g.TerminatedByCloud = append(g.TerminatedByCloud, g.Instances[i].ID)
		}
		g.Instances = slices.Delete(g.Instances, i, i+1)
	}
}

// Launch fills up to n orders.
func (g *Group) Launch(n int) {
	for range min(n, g.Orders()) {
		instance := &g.Instances[g.first(cloud.Ordered)]
		instance.State, instance.LaunchError, g.LaunchError = cloud.Running, nil, nil
	}
}

func (g *Group) launchIn(r cloud.DirectLaunchRequest) cloud.DirectLaunchResult {
	result, repeated := g.byToken[r.Token]
	if repeated {
		return result
	}
	if g.ThrottledLaunches > 0 {
		g.ThrottledLaunches--
		r.Count, result = 0, cloud.DirectLaunchResult{Failure: &cloud.LaunchError{Code: "Throttled", Message: "too many calls"}, Throttled: true}
	}
	if stock, limited := g.Stock[r.Zone]; limited {
		if stock < r.Count {
			r.Count, result.Failure = stock, &cloud.LaunchError{Code: "SoldOut", Message: "no capacity", OutOfResources: true}
		}
		g.Stock[r.Zone] -= r.Count
	}
	for range r.Count {
		g.Resize(g.Target + 1)
		instance := &g.Instances[len(g.Instances)-1]
		instance.State, instance.Zone = cloud.Running, r.Zone
		result.Instances = append(result.Instances, *instance)
	}
	g.byToken[r.Token] = result
	return result
}

// FailOrders fails each open order once, as when the cloud is out of capacity.
func (g *Group) FailOrders() {
	failure := &cloud.LaunchError{Code: "SoldOut", Message: "no capacity", OutOfResources: true, At: time.Now()}
	if g.style == Counted {
		g.LaunchError = failure
		return
	}
	for i, instance := range g.Instances {
		if instance.State == cloud.Ordered {
			g.Instances[i].LaunchError = failure
		}
	}
}

// Delete lowers the target. An order goes at once; an instance stays listed until Drop.
func (g *Group) Delete(id string) {
	g.Target--
	if instance := g.Instance(id); instance == nil || instance.State == cloud.Ordered {
		g.Drop(id)
	} else {
		instance.State, g.Terminated = cloud.Deleting, append(g.Terminated, id)
	}
}

// Lose removes an instance and orders another, as when a spot instance is reclaimed.
func (g *Group) Lose(id string) {
	g.Drop(id)
	g.Target--
	g.Resize(g.Target + 1)
}

// Drop takes an instance off the list, and leaves the target alone.
func (g *Group) Drop(id string) {
	g.Instances = slices.DeleteFunc(g.Instances, func(instance cloud.Instance) bool { return instance.ID == id })
}

// Instance returns the named instance, or nil.
func (g *Group) Instance(id string) *cloud.Instance {
	if i := slices.IndexFunc(g.Instances, func(instance cloud.Instance) bool { return instance.ID == id }); i >= 0 {
		return &g.Instances[i]
	}
	return nil
}

func (g *Group) first(state cloud.State) int {
	return slices.IndexFunc(g.Instances, func(instance cloud.Instance) bool { return instance.State == state })
}

// view is the group as a read reports it.
func (g *Group) view() cloud.Group {
	view := g.Group
	view.Instances, view.InstancesListed = slices.Clone(g.Instances), true
	view.InstancesChanging = g.first(cloud.Ordered) >= 0
	view.Revision = strconv.Itoa(g.Live())
	if g.style == Counted {
		view.Instances = slices.DeleteFunc(view.Instances, func(instance cloud.Instance) bool { return instance.State == cloud.Ordered })
	}
	return view
}
