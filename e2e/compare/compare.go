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
	// replays is how many more rounds a case gets when its first may have differed by chance.
	replays = 2
	// stagger spaces the starts of rounds. A start takes as much CPU as minutes of play.
	stagger = 3 * time.Second
)

// Runner compares cases, and may be called from many goroutines.
type Runner struct {
	dir    string
	planes controlplane.Cache
	// slots bounds the rounds that are played at once.
	slots  chan struct{}
	starts *time.Ticker
}

// NewRunner keeps logs under dir, and plays at most atOnce rounds at a time.
func NewRunner(dir string, atOnce int) *Runner {
	return &Runner{dir: dir, slots: make(chan struct{}, atOnce), starts: time.NewTicker(stagger)}
}

// Close stops the control planes, which are reused from play to play.
func (r *Runner) Close() {
	r.starts.Stop()
	r.planes.Close()
}

// Compare plays a case, and replays it if need be. It calls replaying before it does.
func (r *Runner) Compare(ctx context.Context, c Case, replaying func(suspected []Finding)) Report {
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
	replaying(report.Suspected)
	if r.addRounds(ctx, &report, replays); report.Err == nil {
		report.Confirmed = Confirm(c, report.Rounds)
	}
	return report
}

func (r *Runner) addRounds(ctx context.Context, report *Report, count int) {
	rounds, errs := make([]Round, count), make([]error, count)
	var playing sync.WaitGroup
	for i := range count {
		playing.Go(func() { rounds[i], errs[i] = r.playRound(ctx, report.Case, report.Logs, len(report.Rounds)+i+1) })
	}
	playing.Wait()
	if report.Err = errors.Join(errs...); report.Err == nil {
		report.Rounds = append(report.Rounds, rounds...)
	}
}

// playRound plays both sides together, so that they meet the same load on the machine.
func (r *Runner) playRound(ctx context.Context, c Case, dir string, number int) (Round, error) {
	r.slots <- struct{}{}
	defer func() { <-r.slots }()
	<-r.starts.C
	play := func(side Side) (Outcome, error) {
		name := fmt.Sprintf("%s-%d", side, number)
		outcome, err := RunCase(ctx, c, side, &r.planes, filepath.Join(dir, name))
		if err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
		return outcome, err
	}
	var round Round
	var baselineErr, ourErr error
	var playing sync.WaitGroup
	playing.Go(func() { round.Baseline, baselineErr = play(Baseline) })
	playing.Go(func() { round.Ours, ourErr = play(WithNodeweir) })
	playing.Wait()
	return round, errors.Join(baselineErr, ourErr)
}
