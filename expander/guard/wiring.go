package guard

import (
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
)

// bypassRemembered is how long a bypass is reported after it last happened.
const bypassRemembered = 6 * time.Hour

// bypass is a way in which an increase got past the guard. The autoscaler
// itself says next to nothing when one happens.
type bypass string

const (
	notConsulted bypass = "not_consulted"
	vetoIgnored  bypass = "veto_ignored"
)

var bypasses = []bypass{notConsulted, vetoIgnored}

func (b bypass) condition() condition.Condition {
	if b == vetoIgnored {
		return condition.New(condition.VetoIgnored, "the autoscaler grew a pool although the guard had vetoed every option", "upgrade it: releases before 1.32 ignore a veto")
	}
	return condition.New(condition.GuardNotConsulted, "the autoscaler grew a pool without asking the guard",
		"put grpc first in its --expander, and check that --grpc-expander-url is nodeweir's --expander-address "+
			"and that --grpc-expander-cert is the ca.crt in nodeweir's --tls-dir")
}

// wiring remembers recent bypasses.
type wiring struct {
	mu   sync.Mutex
	last map[bypass]time.Time
}

func (w *wiring) note(b bypass, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.last == nil {
		w.last = map[bypass]time.Time{}
	}
	w.last[b] = now
}

func (w *wiring) warnings(now time.Time) condition.List {
	w.mu.Lock()
	defer w.mu.Unlock()
	var warnings condition.List
	for _, b := range bypasses {
		if now.Sub(w.last[b]) < bypassRemembered {
			warnings = append(warnings, b.condition())
		}
	}
	return warnings
}
