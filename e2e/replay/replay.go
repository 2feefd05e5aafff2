package replay

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"
	"time"
)

// leadTime lets each subject remove what it overbought for the first pods before the day begins.
const leadTime = 2 * unneededTime

// row is the outcome of one run.
type row struct {
	seed    int64
	subject string
	result  result
	err     error
}

// playTogether plays each seed's day against each subject, all at once. No day begins until
// every run has started, since a start takes enough CPU to lengthen the others' waits.
func playTogether(ctx context.Context, seeds []int64, subjects []string, dir string) []row {
	var rows []row
	for _, seed := range seeds {
		for _, subject := range subjects {
			rows = append(rows, row{seed: seed, subject: subject})
		}
	}
	var starting, playing sync.WaitGroup
	starting.Add(len(rows))
	for i := range rows {
		playing.Go(func() {
			r, started := &rows[i], sync.OnceFunc(starting.Done)
			defer started() // A run that fails to start must not hold up the rest.
			logs := filepath.Join(dir, strconv.FormatInt(r.seed, 10), r.subject)
			r.result, r.err = playDay(ctx, generate(r.seed), r.subject, logs, func() {
				started()
				starting.Wait()
				time.Sleep(leadTime)
			})
			if r.err != nil {
				r.err = fmt.Errorf("seed %d, %s: %w", r.seed, r.subject, r.err)
			}
		})
	}
	playing.Wait()
	return rows
}
