package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// describe looks up the pool's machine if that is due. A failure leaves the
// last known one in place.
func (s *Store) describe(ctx context.Context, e *entry) {
	var g cloud.Group
	var due bool
	s.locked(func() { g, due = e.group, e.machineDue(time.Now()) })
	if !due {
		return
	}
	call, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	machine, err := e.cloud().Machine(call, g)
	if ctx.Err() != nil {
		return
	}

	s.locked(func() {
		e.schedule.machineRevision, e.dirty = g.MachineRevision, true
		if err != nil {
			e.notDescribed(err, time.Now())
			return
		}
		if e.machineForbidden() {
			s.retryForbidden()
		}
		e.machine, e.partial, e.machineFault = &machine, nil, nil
		e.schedule.machineDue, e.schedule.machineBackoff = nextLookup(machine, time.Now()), 0
	})
}

func (e *entry) notDescribed(err error, now time.Time) {
	e.machineFault = fmt.Errorf("describing its machine: %w", err)
	e.schedule.machineDue = now.Add(e.schedule.machineBackoff.next(machineRetry))
	if partial, isPartial := errors.AsType[*cloud.PartialMachineError](err); isPartial && e.machine == nil {
		e.partial = &partial.Machine
		if e.machineForbidden() {
			e.schedule.machineDue = nextLookup(partial.Machine, now)
		}
	}
}

// machineForbidden reports whether the pool has never been allowed to see all
// of its machine, which may well be meant to last.
func (e *entry) machineForbidden() bool {
	return e.partial != nil && errors.Is(e.machineFault, cloud.ErrForbidden)
}

// retryForbidden lets every pool gain at once from a policy that has been mended.
func (s *Store) retryForbidden() {
	for _, e := range s.entries {
		if e.machineForbidden() {
			e.schedule.machineDue = time.Time{}
		}
	}
}

func nextLookup(m cloud.MachineSpec, now time.Time) time.Time {
	if m.Expires.IsZero() {
		return spread(now, machineInterval)
	}
	return later(m.Expires, now.Add(listInterval))
}

// setMachine makes do with a partial machine where no better one is to be had,
// provided that it has a size.
func (p *Pool) setMachine(e *entry) {
	known := cmp.Or(e.machine, e.partial, &cloud.MachineSpec{})
	p.Warnings, p.declaredOptions = append(p.Warnings, known.Warnings...), known.Options
	if e.machine != nil || e.machineForbidden() && !known.Capacity.Cpu().IsZero() && !known.Capacity.Memory().IsZero() {
		p.Machine = known
	}
}
