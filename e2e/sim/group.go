package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Phase is the state of a simulated instance.
type Phase string

// The phases of an instance.
const (
	// Ordered is part of the target that has not launched yet. AWS does not list it.
	Ordered Phase = "ordered"
	Running Phase = "running"
	// Standby is outside the target. On GCE it is suspended.
	Standby Phase = "standby"
	// Deleting has left the target and is listed until the group's DeleteDelay ends.
	Deleting Phase = "deleting"
)

// Instance is one member of a group.
type Instance struct {
	Name  string
	Group string
	Zone  string
	Phase Phase
	// Since is when the instance entered its phase.
	Since time.Time
	// Version is the group's Version at the launch.
	Version int
	// Failure is why the last attempt to launch it failed.
	Failure *Failure
	// Protected keeps a lowered target from terminating the instance.
	Protected bool
}

// Failure is a cloud's reason for not launching. An empty Code stands for the
// cloud's usual way of saying that it is out of capacity.
type Failure struct {
	Code, Message string
}

// Launch is one attempt to start an instance.
type Launch struct {
	Instance string
	Zone     string
	At       time.Time
	Failure  *Failure
}

// Group is a set of instances and the way its cloud treats them.
type Group struct {
	Spec Spec
	// Version stands for the launch template; raising it starts a new one.
	Version int
	// LaunchDelay is the time from an order to its launch, or to its failure.
	LaunchDelay time.Duration
	DeleteDelay time.Duration
	// ScaleInDelay is how long the cloud takes to act on a target that is below
	// the number of its instances.
	ScaleInDelay time.Duration
	// Failure, while set, fails each launch. The cloud keeps retrying.
	Failure *Failure
	// Stock, if it has a zone, is how many more instances LaunchIn can get there.
	Stock map[string]int

	Instances []Instance
	Launches  []Launch

	// Added and Removed total the changes to the target since the start.
	Added, Removed int
	// TerminatedByCloud are the instances that the cloud chose to terminate because the target was lowered.
	TerminatedByCloud []string

	// surplus counts the instances beyond the target that are yet to be terminated.
	surplus      int
	surplusSince time.Time

	now    time.Time
	serial *int
}

// Target is the group's desired size.
func (g Group) Target() int { return g.Count(Ordered) + g.Count(Running) - g.surplus }

// Count is the number of instances in a phase.
func (g Group) Count(phase Phase) int {
	count := 0
	for _, instance := range g.Instances {
		if instance.Phase == phase {
			count++
		}
	}
	return count
}

// Order raises the target by one instance. An empty name is made up.
func (g *Group) Order(name string) {
	g.order(name)
	g.Added++
}

func (g *Group) order(name string) {
	*g.serial++
	if name == "" {
		name = fmt.Sprintf("i-%017x", *g.serial)
	}
	g.Instances = append(g.Instances, Instance{Name: name, Group: g.Spec.Name, Zone: g.emptiestZone(), Phase: Ordered, Since: g.now})
}

func (g *Group) emptiestZone() string {
	population := map[string]int{}
	for _, instance := range g.Instances {
		if instance.Phase != Deleting {
			population[instance.Zone]++
		}
	}
	return slices.MinFunc(g.Spec.Zones, func(a, b string) int { return population[a] - population[b] })
}

// Resize sets the target as a cloud does: going down, it drops orders first
// and then terminates the oldest instances that are not protected.
func (g *Group) Resize(target int) {
	for range target - g.Target() {
		if g.surplus == 0 {
			g.order("")
		} else {
			g.surplus--
		}
		g.Added++
	}
	for range g.Target() - target {
		g.surplus++
		g.surplusSince = g.now
		g.Removed++
	}
	g.scaleIn()
}

func (g *Group) scaleIn() {
	for ; g.surplus > 0; g.surplus-- {
		i := slices.IndexFunc(g.Instances, func(instance Instance) bool { return instance.Phase == Ordered })
		if i < 0 {
			i = slices.IndexFunc(g.Instances, func(instance Instance) bool { return instance.Phase == Running && !instance.Protected })
			if i < 0 || g.now.Sub(g.surplusSince) < g.ScaleInDelay {
				return
			}
			g.TerminatedByCloud = append(g.TerminatedByCloud, g.Instances[i].Name)
		}
		g.terminate(g.Instances[i].Name)
	}
}

// Find returns the named instance, or nil.
func (g *Group) Find(name string) *Instance {
	if i := slices.IndexFunc(g.Instances, func(instance Instance) bool { return instance.Name == name }); i >= 0 {
		return &g.Instances[i]
	}
	return nil
}

// Delete terminates the named instance and lowers the target if it counted towards it.
func (g *Group) Delete(name string) {
	if g.terminate(name) {
		g.Removed++
	}
}

// Replace terminates the named instance and orders another, as a health check or a
// spot reclaim does.
func (g *Group) Replace(name string) {
	if g.terminate(name) {
		g.order("")
	}
}

func (g *Group) terminate(name string) (leftTarget bool) {
	instance := g.Find(name)
	if instance == nil || instance.Phase == Deleting {
		return false
	}
	was := instance.Phase
	instance.Phase, instance.Since = Deleting, g.now
	if was == Ordered {
		g.Abandon(name)
	}
	return was != Standby
}

// Abandon takes the named instance out of the group at once.
func (g *Group) Abandon(name string) {
	g.Instances = slices.DeleteFunc(g.Instances, func(instance Instance) bool { return instance.Name == name })
}

// Launch starts an ordered instance now, whatever the delay and failure in force.
func (g *Group) Launch(name string) {
	instance := g.Find(name)
	instance.Phase, instance.Since, instance.Version, instance.Failure = Running, g.now, g.Version, nil
	g.Launches = append(g.Launches, Launch{Instance: name, Zone: instance.Zone, At: g.now})
}

// LaunchIn starts up to n instances in a zone at once, and raises the target once for each.
func (g *Group) LaunchIn(zone string, n int) (names []string, failure *Failure) {
	for range n {
		stock, limited := g.Stock[zone]
		if g.Failure != nil || limited && stock == 0 {
			failure = cmp.Or(g.Failure, &Failure{})
			g.Launches = append(g.Launches, Launch{Zone: zone, At: g.now, Failure: failure})
			break
		}
		if limited {
			g.Stock[zone]--
		}
		g.Order("")
		instance := &g.Instances[len(g.Instances)-1]
		instance.Zone, names = zone, append(names, instance.Name)
		g.Launch(instance.Name)
	}
	return names, failure
}

// retryAfter keeps a group with no LaunchDelay from failing at every access.
const retryAfter = time.Second

func (g *Group) advance(now time.Time) {
	g.now = now
	g.scaleIn()
	g.Instances = slices.DeleteFunc(g.Instances, func(instance Instance) bool {
		return instance.Phase == Deleting && now.Sub(instance.Since) >= g.DeleteDelay
	})
	for i := range g.Instances {
		instance := &g.Instances[i]
		waited := now.Sub(instance.Since)
		switch {
		case instance.Phase != Ordered || waited < g.LaunchDelay:
		case g.Failure == nil:
			g.Launch(instance.Name)
		case instance.Failure == nil || waited >= retryAfter:
			instance.Since, instance.Failure = now, g.Failure
			g.Launches = append(g.Launches, Launch{Instance: instance.Name, Zone: instance.Zone, At: now, Failure: g.Failure})
		}
	}
}

func (g *Group) clone() Group {
	clone := *g
	clone.Instances, clone.Launches, clone.TerminatedByCloud = slices.Clone(g.Instances), slices.Clone(g.Launches), slices.Clone(g.TerminatedByCloud)
	return clone
}
