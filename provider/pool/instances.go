package pool

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// countsTowardsTarget reports whether an instance in the state is part of the target.
func countsTowardsTarget(state cloud.State) bool { return state == cloud.Ordered || state.Live() }

// idsCountingTowardsTarget returns those of the IDs that still count towards the group's target.
func idsCountingTowardsTarget(g cloud.Group, ids []string) sets.Set[string] {
	listed, counted := byID(g.Instances), sets.New[string]()
	for _, id := range ids {
		if countsTowardsTarget(listed[id].State) {
			counted.Insert(id)
		}
	}
	return counted
}

// idsLaunchedBetween returns the instances that are live in the later group, and were not in the earlier one.
// The number of live instances would not tell, since another may have been lost meanwhile.
func idsLaunchedBetween(earlier, later cloud.Group) sets.Set[string] {
	before, launched := byID(earlier.Instances), sets.New[string]()
	for _, instance := range later.Instances {
		if instance.State.Live() && !before[instance.ID].State.Live() {
			launched.Insert(instance.ID)
		}
	}
	return launched
}

// markDeleting returns a copy of the instances in which those with the IDs are Deleting.
func markDeleting(instances []cloud.Instance, ids sets.Set[string]) (marked []cloud.Instance, changed bool) {
	marked = slices.Clone(instances)
	for i, instance := range marked {
		if ids.Has(instance.ID) && instance.State != cloud.Deleting {
			marked[i].State, marked[i].LaunchError, changed = cloud.Deleting, nil, true
		}
	}
	return marked, changed
}

// addMissing appends the known instances that a list lacks, and returns their IDs too.
func addMissing(instances, known []cloud.Instance) ([]cloud.Instance, sets.Set[string]) {
	listed, added := byID(instances), sets.New[string]()
	for _, instance := range known {
		if _, found := listed[instance.ID]; !found {
			instances = append(instances, instance)
			added.Insert(instance.ID)
		}
	}
	return instances, added
}

func byID(instances []cloud.Instance) map[string]cloud.Instance {
	index := make(map[string]cloud.Instance, len(instances))
	for _, instance := range instances {
		index[instance.ID] = instance
	}
	return index
}

func firstLaunchError(instances []cloud.Instance) *cloud.LaunchError {
	for _, instance := range instances {
		if instance.LaunchError != nil {
			return instance.LaunchError
		}
	}
	return nil
}
