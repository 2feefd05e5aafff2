package policy_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/policy"
)

// In 2027 Berlin's clocks go from 02:00 to 03:00 on March 28, and from 03:00 back
// to 02:00 on October 31.
func TestWindowsFollowTheWallClock(t *testing.T) {
	for _, c := range []struct {
		name, start, duration, zone, day string
		// want are the openings from noon UTC before the day until noon UTC on it.
		want []string
	}{
		{"winter", "0 8 * * *", "2h", "Europe/Berlin", "2027-03-27", []string{"08:00+01 to 10:00+01"}},
		{"summer", "0 8 * * *", "2h", "Europe/Berlin", "2027-03-28", []string{"08:00+02 to 10:00+02"}},
		{"a short night", "0 22 * * *", "8h", "Europe/Berlin", "2027-03-28", []string{"22:00+01 to 06:00+02"}},
		{"a long night", "0 22 * * *", "8h", "Europe/Berlin", "2027-10-31", []string{"22:00+02 to 06:00+01"}},
		{"a skipped start", "30 2 * * *", "2h", "Europe/Berlin", "2027-03-28", []string{"03:00+02 to 04:30+02"}},
		{"a skipped window", "15 2 * * *", "30m", "Europe/Berlin", "2027-03-28", []string{"03:00+02 to 03:30+02"}},
		{"a repeated start", "15 2 * * *", "30m", "Europe/Berlin", "2027-10-31", []string{"02:15+02 to 02:45+02"}},
		{"whole days leave no gap", "0 0 * * *", "24h", "Europe/Berlin", "2027-10-31", []string{"14:00+02 to 13:00+01"}},
		{"a skipped midnight", "0 0 * * 0", "3h", "America/Santiago", "2027-09-05", []string{"01:00-03 to 03:00-03"}},
		{"a half-hour shift", "15 2 * * *", "1h", "Australia/Lord_Howe", "2027-10-03", []string{"02:30+11 to 03:15+11"}},
		{"the weekday is the zone's", "0 7 * * 1", "1h", "Asia/Tokyo", "2027-01-04", []string{"07:00+09 to 08:00+09"}},
		{"not its day", "0 7 * * 2", "1h", "Asia/Tokyo", "2027-01-04", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			windows := settings(t, fmt.Sprintf(`removals: {windows: [{start: %q, duration: %s, timeZone: %s}]}`, c.start, c.duration, c.zone)).Removals.Windows
			day, err := time.Parse(time.DateOnly, c.day)
			if err != nil {
				t.Fatal(err)
			}
			from, to := day.Add(-12*time.Hour), day.Add(12*time.Hour)
			whole := policy.NewCalendar(windows, from, to, 0)

			var got []string
			wasOpen := false
			for now := from; !now.After(to); now = now.Add(time.Minute) {
				open := policy.NewCalendar(windows, now, now, 0).Has(now)
				if open != whole.Has(now) {
					t.Fatalf("at %s a calendar of the moment and one of the day disagree", now)
				}
				open, clock := open && now.Before(to), now.In(windows[0].Start.Location).Format("15:04-07")
				if open && !wasOpen {
					got = append(got, clock)
				} else if wasOpen && !open {
					got[len(got)-1] += " to " + clock
				}
				wasOpen = open
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("open %q, want %q", got, c.want)
			}
		})
	}
}
