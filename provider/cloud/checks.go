package cloud

import "fmt"

// A Cloud makes these checks before it sends a write, even though its caller has made them too.

// CheckIncrease reports what is wrong with raising the target by delta.
func (g Group) CheckIncrease(delta int) error {
	if delta < 1 || delta > g.Max-g.Target {
		return fmt.Errorf("%w: cannot add %d to a target of %d with a maximum of %d", ErrRejected, delta, g.Target, g.Max)
	}
	return nil
}

// CheckCancel reports what is wrong with cancelling n launches.
func (g Group) CheckCancel(n int) error {
	if outstanding := g.Orders(); n < 1 || n > outstanding {
		return fmt.Errorf("%w: cannot cancel %d launches when %d are outstanding", ErrRejected, n, outstanding)
	}
	return nil
}

// InstancesByID returns the instances that have the IDs, each once. It fails if the
// group lacks any of them.
func (g Group) InstancesByID(instanceIDs []string) ([]Instance, error) {
	missing := make(map[string]bool, len(instanceIDs))
	for _, id := range instanceIDs {
		missing[id] = true
	}
	var named []Instance
	for _, instance := range g.Instances {
		if missing[instance.ID] {
			named = append(named, instance)
			delete(missing, instance.ID)
		}
	}
	for _, id := range instanceIDs {
		if missing[id] {
			return nil, fmt.Errorf("instance %q: %w in group %q", id, ErrNotFound, g.Name)
		}
	}
	return named, nil
}
