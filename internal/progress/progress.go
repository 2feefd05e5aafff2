// Package progress times the signs of life of a slow step.
package progress

import (
	"sync"
	"time"
)

const (
	first = 2 * time.Second
	every = 5 * time.Second
)

// Show calls say from time to time, until it is told that the step is done. It
// never does for a quick step.
func Show(say func(elapsed time.Duration)) (done func()) {
	stop := make(chan struct{})
	var saying sync.WaitGroup
	saying.Go(func() {
		began := time.Now()
		for wait := first; ; wait = every {
			select {
			case <-stop:
				return
			case <-time.After(wait):
				say(time.Since(began).Round(time.Second))
			}
		}
	})
	return func() {
		close(stop)
		saying.Wait()
	}
}
