package compare

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Report is the result of comparing one case.
type Report struct {
	Case   Case
	Rounds []Round
	// Suspected is what the first round showed, and Confirmed what stands after all of them.
	Suspected, Confirmed []Finding
	// Err is why the case could not be evaluated.
	Err error
	// Logs is a directory, which is kept unless the first round showed nothing.
	Logs string
}

// Failed reports whether nodeweir was worse, or the case could not be evaluated.
func (r Report) Failed() bool { return r.Err != nil || len(r.Confirmed) > 0 }

// String is one line if nothing was suspected, and otherwise all that is needed to look into it.
func (r Report) String() string {
	var headline string
	var details []string
	switch {
	case r.Err != nil:
		headline, details = "ERROR", []string{r.Err.Error()}
	case len(r.Confirmed) > 0 && len(r.Rounds) == 1:
		headline, details = "WORSE, by more than noise can explain", lines(r.Confirmed)
	case len(r.Confirmed) > 0:
		headline, details = "WORSE, confirmed by reruns", lines(r.Confirmed)
	case len(r.Suspected) > 0:
		headline, details = "ok after reruns, which did not confirm this", lines(r.Suspected)
	default:
		baseline, ours := firstRounds(r)
		return fmt.Sprintf("seed %d: ok. Baseline: %s. nodeweir: %s.%s", r.Case.Seed, baseline, ours, r.lagNote())
	}
	for _, finding := range r.Suspected {
		if r.Failed() && !slices.ContainsFunc(r.Confirmed, finding.sameAs) {
			details = append(details, "not confirmed: "+finding.String())
		}
	}
	details = append(details, "", r.Case.String(), "", r.table()+"logs: "+r.Logs)
	body := strings.ReplaceAll("\n"+strings.Join(details, "\n"), "\n", "\n    ")
	return fmt.Sprintf("seed %d: %s.%s%s\n", r.Case.Seed, headline, r.lagNote(), body)
}

func lines(findings []Finding) []string {
	var lines []string
	for _, finding := range findings {
		lines = append(lines, finding.String())
	}
	return lines
}

// lagNote warns when the machine was too busy for the times to be trusted.
func (r Report) lagNote() string {
	var lag time.Duration
	for _, round := range r.Rounds {
		lag = max(lag, round.Baseline.Lag, round.Ours.Lag)
	}
	if lag < scanInterval {
		return ""
	}
	return " The test machine lagged by " + seconds(lag) + ": lower AT_ONCE."
}

func (r Report) table() string {
	if len(r.Rounds) == 0 {
		return ""
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "team\trun\tlaunches\twaits in seconds (+ if still Pending)")
	for _, team := range r.Case.Teams {
		for i, round := range r.Rounds {
			fmt.Fprintf(table, "%s\t%s-%d\t%s\n", team.Name, Baseline, i+1, round.Baseline.Teams[team.Name].cells())
			fmt.Fprintf(table, "%s\t%s-%d\t%s\n", team.Name, WithNodeweir, i+1, round.Ours.Teams[team.Name].cells())
		}
	}
	_ = table.Flush() // A strings.Builder cannot fail.
	return text.String()
}

func (r Result) cells() string {
	var waits []string
	for _, pod := range r.Pods {
		wait := fmt.Sprintf("%.0f", pod.Wait.Seconds())
		if pod.Pending {
			wait += "+"
		}
		waits = append(waits, wait)
	}
	return fmt.Sprintf("%d\t%s", r.Launches, strings.Join(waits, " "))
}

// totals add up one side's runs.
type totals struct {
	launches, pods, pending int
	wait                    time.Duration
}

func (t *totals) add(outcome Outcome) {
	for _, result := range outcome.Teams {
		t.launches += result.Launches
		t.pods += len(result.Pods)
		for _, pod := range result.Pods {
			t.wait += pod.Wait
			if pod.Pending {
				t.pending++
			}
		}
	}
}

func (t totals) String() string {
	return fmt.Sprintf("%d instances, mean wait %s, %d of %d pods left Pending", t.launches, seconds(t.wait/time.Duration(max(t.pods, 1))), t.pending, t.pods)
}

// firstRounds leaves out reruns, which would give some cases more weight.
func firstRounds(reports ...Report) (baseline, ours totals) {
	for _, report := range reports {
		if len(report.Rounds) > 0 {
			baseline.add(report.Rounds[0].Baseline)
			ours.add(report.Rounds[0].Ours)
		}
	}
	return baseline, ours
}

// Summary adds up a run.
func Summary(reports []Report) string {
	var worse, errored, unconfirmed []int64
	for _, report := range reports {
		switch seed := report.Case.Seed; {
		case report.Err != nil:
			errored = append(errored, seed)
		case len(report.Confirmed) > 0:
			worse = append(worse, seed)
		case len(report.Suspected) > 0:
			unconfirmed = append(unconfirmed, seed)
		}
	}
	list := func(seeds []int64) string {
		if len(seeds) == 0 {
			return "none"
		}
		return fmt.Sprint(len(seeds), " ", slices.Sorted(slices.Values(seeds)))
	}
	baseline, ours := firstRounds(reports...)
	return fmt.Sprintf("Seeds: %d. Worse: %s. Errors: %s. Suspected but not confirmed: %s.\nBaseline: %s.\nnodeweir: %s.",
		len(reports), list(worse), list(errored), list(unconfirmed), baseline, ours)
}
