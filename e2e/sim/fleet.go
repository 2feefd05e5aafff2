package sim

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// Fleet is the true state of a simulated cloud's groups. It catches up with the clock
// whenever it is accessed, so it needs no goroutine. The zero value is empty and ready.
type Fleet struct {
	mu       sync.Mutex
	groups   map[string]*Group
	frozen   map[string]Group
	lastRead map[string]Group
	audit    func(Write)
	freezes  int
	serial   int
}

// Add creates a group, with its first instances running, and returns its spec
// with the defaults filled in.
func (f *Fleet) Add(spec Spec) Spec {
	spec.CPUs = cmp.Or(spec.CPUs, 2)
	spec.Cluster = cmp.Or(spec.Cluster, ClusterName)
	if len(spec.Zones) == 0 {
		spec.Zones = []string{"a"}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	group := &Group{Spec: spec, Version: 1, now: time.Now(), serial: &f.serial}
	for range spec.Size {
		group.order("")
	}
	group.advance(group.now)
	if f.groups == nil {
		f.groups = map[string]*Group{}
	}
	f.groups[spec.Name] = group
	return spec
}

// Remove deletes a group with all its instances.
func (f *Fleet) Remove(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.groups, name)
}

// Update changes the named group atomically, and reports whether it exists.
func (f *Fleet) Update(name string, change func(*Group)) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	group, exists := f.groups[name]
	if exists {
		group.advance(time.Now())
		change(group)
	}
	return exists
}

// Group is a copy of the named group as it truly is, or the zero Group.
func (f *Fleet) Group(name string) Group {
	var clone Group
	f.Update(name, func(group *Group) { clone = group.clone() })
	return clone
}

// Groups are copies of all groups as they truly are, by name.
func (f *Fleet) Groups() []Group {
	f.mu.Lock()
	defer f.mu.Unlock()
	return byName(f.current())
}

// Visible is what the API's reads should report: Groups, unless frozen.
func (f *Fleet) Visible() []Group {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.frozen != nil {
		return byName(f.frozen)
	}
	return byName(f.current())
}

// VisibleGroup is one group of Visible.
func (f *Fleet) VisibleGroup(name string) (Group, bool) {
	f.mu.Lock()
	frozen := f.frozen
	f.mu.Unlock()
	if frozen != nil {
		group, exists := frozen[name]
		return group, exists
	}
	group := f.Group(name)
	return group, group.Spec.Name != ""
}

// Freeze makes reads stale: they report this moment until unfreeze is called,
// while writes go on taking effect. Freezes that overlap make one long one.
func (f *Fleet) Freeze() (unfreeze func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.freezes++; f.freezes == 1 {
		f.frozen = f.current()
	}
	return sync.OnceFunc(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.freezes--; f.freezes == 0 {
			f.frozen = nil
		}
	})
}

func (f *Fleet) current() map[string]Group {
	now := time.Now()
	groups := make(map[string]Group, len(f.groups))
	for name, group := range f.groups {
		group.advance(now)
		groups[name] = group.clone()
	}
	return groups
}

func byName(groups map[string]Group) []Group {
	return slices.SortedFunc(maps.Values(groups), func(a, b Group) int { return cmp.Compare(a.Spec.Name, b.Spec.Name) })
}
