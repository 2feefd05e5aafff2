package compare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
)

const (
	// reruns is how many more rounds a case gets if its first may have differed by chance.
	reruns = 2
	// stagger spaces out the starts of rounds. A start takes as much CPU as minutes of running.
	stagger = 3 * time.Second
)

// Runner compares cases, and may be called from many goroutines.
type Runner struct {
	dir    string
	planes controlplane.Cache
	// slots bounds the rounds that are run at once.
	slots  chan struct{}
	starts *time.Ticker
}

// NewRunner keeps logs under dir, and runs at most atOnce rounds at a time.
func NewRunner(dir string, atOnce int) *Runner {
	return &Runner{dir: dir, slots: make(chan struct{}, atOnce), starts: time.NewTicker(stagger)}
}

// Close stops the control planes, which are reused from run to run.
func (r *Runner) Close() {
	r.starts.Stop()
	r.planes.Close()
}

// Compare runs a case. If the result needs confirming, it calls rerunning and runs it again.
func (r *Runner) Compare(ctx context.Context, c Case, rerunning func(suspected []Finding)) Report {
	report := Report{Case: c, Logs: filepath.Join(r.dir, strconv.FormatInt(c.Seed, 10))}
	if r.addRounds(ctx, &report, 1); report.Err != nil {
		return report
	}
	report.Suspected = Evaluate(c, report.Rounds[0].Baseline, report.Rounds[0].Ours)
	if len(report.Suspected) == 0 {
		report.Err = os.RemoveAll(report.Logs)
		return report
	}
	if report.Confirmed = Confirm(c, report.Rounds); len(report.Confirmed) > 0 {
		return report
	}
	rerunning(report.Suspected)
	if r.addRounds(ctx, &report, reruns); report.Err == nil {
		report.Confirmed = Confirm(c, report.Rounds)
	}
	return report
}

func (r *Runner) addRounds(ctx context.Context, report *Report, count int) {
	rounds, errs := make([]Round, count), make([]error, count)
	var running sync.WaitGroup
	for i := range count {
		running.Go(func() { rounds[i], errs[i] = r.runRound(ctx, report.Case, report.Logs, len(report.Rounds)+i+1) })
	}
	running.Wait()
	if report.Err = errors.Join(errs...); report.Err == nil {
		report.Rounds = append(report.Rounds, rounds...)
	}
}

// runRound runs both sides together, so that they meet the same load on the machine.
func (r *Runner) runRound(ctx context.Context, c Case, dir string, number int) (Round, error) {
	r.slots <- struct{}{}
	defer func() { <-r.slots }()
	<-r.starts.C
	runSide := func(side Side) (Outcome, error) {
		name := fmt.Sprintf("%s-%d", side, number)
		outcome, err := RunCase(ctx, c, side, &r.planes, filepath.Join(dir, name))
		if err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
		return outcome, err
	}
	var round Round
	var baselineErr, ourErr error
	var running sync.WaitGroup
	running.Go(func() { round.Baseline, baselineErr = runSide(Baseline) })
	running.Go(func() { round.Ours, ourErr = runSide(WithNodeweir) })
	running.Wait()
	return round, errors.Join(baselineErr, ourErr)
}
