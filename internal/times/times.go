// Package times compares times, which the built-in max cannot.
package times

import "time"

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
