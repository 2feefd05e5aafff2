package guard

import (
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/internal/condition"
)

// reportBypassFor is how long a bypass is reported after it last happened.
const reportBypassFor = 6 * time.Hour

// bypass is a way in which an increase got past the guard. The autoscaler logs a failed call
// to an expander only at verbosity 4, so nodeweir must report it.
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

// bypassLog remembers recent bypasses.
type bypassLog struct {
	mu   sync.Mutex
	last map[bypass]time.Time
}

func (l *bypassLog) record(b bypass, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == nil {
		l.last = map[bypass]time.Time{}
	}
	l.last[b] = now
}

func (l *bypassLog) warnings(now time.Time) condition.List {
	l.mu.Lock()
	defer l.mu.Unlock()
	var warnings condition.List
	for _, b := range bypasses {
		if now.Sub(l.last[b]) < reportBypassFor {
			warnings = append(warnings, b.condition())
		}
	}
	return warnings
}
