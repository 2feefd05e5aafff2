package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/internal/times"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// lookUpMachineSpec looks up the pool's machine spec if that is due. A failure leaves the
// last known one in place.
func (s *Store) lookUpMachineSpec(ctx context.Context, e *entry) {
	var g cloud.Group
	var due bool
	s.locked(func() { g, due = e.group, e.machineSpecDue(time.Now()) })
	if !due {
		return
	}
	callCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	machine, err := e.cloud().MachineSpec(callCtx, g)
	if ctx.Err() != nil {
		return
	}

	s.locked(func() {
		e.poll.machineRevision, e.poll.machineReadAt, e.needsPublish = g.MachineRevision, time.Now(), true
		if err != nil {
			e.lookupFailed(err, time.Now())
			return
		}
		if e.machineSpecForbidden() {
			s.retryForbidden()
		}
		e.machineSpec, e.partialMachineSpec, e.machineSpecFault = &machine, nil, nil
		e.poll.nextMachineLookupAt, e.poll.machineBackoff = nextLookup(machine, time.Now()), newBackoff(maxMachineBackoff)
	})
}

// RefreshMachineSpecs looks up again each machine spec that can change while its group does not,
// unless it is recent. It is for when a pod is waiting, perhaps for an edit that only such a
// lookup would show.
func (s *Store) RefreshMachineSpecs() {
	s.locked(func() {
		now := time.Now()
		for _, e := range s.entries {
			if e.machineSpec != nil && !e.machineSpec.Expires.IsZero() && now.Sub(e.poll.machineReadAt) >= pendingPodMachineSpecInterval {
				e.poll.nextMachineLookupAt = now
			}
		}
	})
}

func (e *entry) lookupFailed(err error, now time.Time) {
	e.machineSpecFault = fmt.Errorf("describing its machine: %w", err)
	e.poll.nextMachineLookupAt = now.Add(e.poll.machineBackoff.Step())
	if partial, isPartial := errors.AsType[*cloud.PartialMachineSpecError](err); isPartial && e.machineSpec == nil {
		e.partialMachineSpec = &partial.MachineSpec
		if e.machineSpecForbidden() {
			e.poll.nextMachineLookupAt = nextLookup(partial.MachineSpec, now)
		}
	}
}

// machineSpecForbidden reports whether the pool has never been allowed to see all
// of its machine spec. The operator may well have withheld the permission on purpose.
func (e *entry) machineSpecForbidden() bool {
	return e.partialMachineSpec != nil && errors.Is(e.machineSpecFault, cloud.ErrForbidden)
}

// retryForbidden repeats every lookup that was forbidden. One pool has just been
// granted the permission, so the others probably have too.
func (s *Store) retryForbidden() {
	for _, e := range s.entries {
		if e.machineSpecForbidden() {
			e.poll.nextMachineLookupAt = time.Time{}
		}
	}
}

func nextLookup(m cloud.MachineSpec, now time.Time) time.Time {
	if m.Expires.IsZero() {
		return jittered(now, machineSpecInterval)
	}
	return times.Latest(m.Expires, now.Add(listInterval))
}

// setMachineSpec falls back to a partial machine spec if the full one is forbidden,
// provided that it has CPU and memory.
func (p *Pool) setMachineSpec(e *entry) {
	known := cmp.Or(e.machineSpec, e.partialMachineSpec, &cloud.MachineSpec{})
	p.Warnings, p.declaredOptions = append(p.Warnings, known.Warnings...), known.Options
	if e.machineSpec != nil || e.machineSpecForbidden() && !known.Capacity.Cpu().IsZero() && !known.Capacity.Memory().IsZero() {
		p.MachineSpec = known
	}
}
