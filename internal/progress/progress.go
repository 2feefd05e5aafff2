// Package progress reports that a slow step is still running.
package progress

import (
	"sync"
	"time"
)

const (
	firstDelay = 2 * time.Second
	interval   = 5 * time.Second
)

// Show calls report periodically until done is called. A quick step is not
// reported at all.
func Show(report func(elapsed time.Duration)) (done func()) {
	stop := make(chan struct{})
	var reporting sync.WaitGroup
	reporting.Go(func() {
		began := time.Now()
		for delay := firstDelay; ; delay = interval {
			select {
			case <-stop:
				return
			case <-time.After(delay):
				report(time.Since(began).Round(time.Second))
			}
		}
	})
	return func() {
		close(stop)
		reporting.Wait()
	}
}
