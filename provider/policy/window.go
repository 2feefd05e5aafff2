package policy

import (
	"iter"
	"slices"
	"time"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/times"
)

// maxClockShift is more than daylight saving moves any zone's clocks.
const maxClockShift = 3 * time.Hour

// span is a time interval that includes its start but not its end.
type span struct{ start, end time.Time }

// openings yields the spans in which a window is open, and which overlap the range
// from..to.
//
// A window follows its zone's wall clock at both ends, so "22:00 for 8h" closes at 06:00
// on every night of the year. The cron library would skip a start that daylight saving
// skips, and repeat one that it repeats, so it is given the wall clock as though that
// were UTC.
func openings(w config.Window, from, to time.Time) iter.Seq[span] {
	zone, starts := w.Start.Location, *w.Start
	starts.Location = time.UTC
	return func(yield func(span) bool) {
		for wall := starts.Next(wallClock(from, zone).Add(-w.Duration - maxClockShift)); !wall.IsZero(); wall = starts.Next(wall) {
			s := span{firstInstant(wall, zone), firstInstant(wall.Add(w.Duration), zone)}
			if !s.end.After(s.start) {
				s.end = s.start.Add(w.Duration) // The clocks skipped all of it.
			}
			if s.start.After(to) || s.end.After(from) && !yield(s) {
				return
			}
		}
	}
}

func wallClock(t time.Time, zone *time.Location) time.Time {
	return t.UTC().Add(offsetAt(t, zone))
}

func offsetAt(t time.Time, zone *time.Location) time.Duration {
	_, seconds := t.In(zone).Zone()
	return time.Duration(seconds) * time.Second
}

// firstInstant is when the zone's clocks first show the wall time, or jump over it.
func firstInstant(wall time.Time, zone *time.Location) time.Time {
	const day = 24 * time.Hour
	byOldOffset, byNewOffset := wall.Add(-offsetAt(wall.Add(-day), zone)), wall.Add(-offsetAt(wall.Add(day), zone))
	for _, t := range []time.Time{byOldOffset, byNewOffset} {
		if wallClock(t, zone).Equal(wall) {
			return t
		}
	}
	jump, _ := byOldOffset.In(zone).ZoneBounds()
	return jump.UTC()
}

func isOpen(w config.Window, now time.Time) bool {
	for range openings(w, now, now) {
		return true
	}
	return false
}

// nextOpening is when a window next opens. The config rejects one that never does.
func nextOpening(w config.Window, now time.Time) time.Time {
	const years = 8 // From one 29 February to the next, at most.
	for s := range openings(w, now, now.AddDate(years, 0, 0)) {
		if s.start.After(now) {
			return s.start
		}
	}
	return time.Time{}
}

// Calendar is the times at which something may start, within a range.
type Calendar struct {
	always bool
	// spans are sorted and do not overlap.
	spans []span
}

// NewCalendar returns the times between from and to at which a window is open and will
// stay open for the margin, or for half its length if that is shorter. With no windows,
// the calendar has all times.
func NewCalendar(windows []config.Window, from, to time.Time, margin time.Duration) Calendar {
	var all []span
	for _, w := range windows {
		// The range is widened so that its edges are not taken for a window's.
		all = slices.AppendSeq(all, openings(w, from.Add(-2*margin), to.Add(2*margin)))
	}
	slices.SortFunc(all, func(a, b span) int { return a.start.Compare(b.start) })

	c := Calendar{always: len(windows) == 0}
	for _, s := range all {
		if last := len(c.spans) - 1; last >= 0 && !s.start.After(c.spans[last].end) {
			c.spans[last].end = times.Latest(c.spans[last].end, s.end)
		} else {
			c.spans = append(c.spans, s)
		}
	}
	for i, s := range c.spans {
		c.spans[i].end = s.end.Add(-min(margin, s.end.Sub(s.start)/2))
	}
	return c
}

// Next is the first of the calendar's times that is not before t.
func (c Calendar) Next(t time.Time) (time.Time, bool) {
	if c.always {
		return t, true
	}
	if i := c.endingAfter(t); i < len(c.spans) {
		return times.Latest(t, c.spans[i].start), true
	}
	return time.Time{}, false
}

// Previous returns t if the calendar has it. Otherwise it returns a time shortly before
// the last opening ended, since a caller that polls would miss the very end.
func (c Calendar) Previous(t time.Time) (time.Time, bool) {
	if c.Has(t) {
		return t, true
	}
	if i := c.endingAfter(t); i > 0 {
		return times.Latest(c.spans[i-1].start, c.spans[i-1].end.Add(-time.Minute)), true
	}
	return time.Time{}, false
}

// Has reports whether t is one of the calendar's times.
func (c Calendar) Has(t time.Time) bool {
	next, found := c.Next(t)
	return found && next.Equal(t)
}

func (c Calendar) endingAfter(t time.Time) int {
	i, _ := slices.BinarySearchFunc(c.spans, t, func(s span, t time.Time) int {
		if s.end.After(t) {
			return 1
		}
		return -1
	})
	return i
}
