package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nodeweir/nodeweir/internal/condition"
)

func TestATaskIsRetriedWithBackoffAndIsAFaultMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner, began := newTaskRunner(slog.New(slog.DiscardHandler), prometheus.NewRegistry()), time.Now()
		want := condition.List{condition.New(condition.TaskFailed, "nothing works: throttled", "wait")}
		var runs []time.Duration
		succeeded := runner.retry(t.Context(), task{name: "test", interval: time.Second, effect: "nothing works", fix: "wait", run: func(context.Context) error {
			if runs = append(runs, time.Since(began)); len(runs) < 8 {
				return errors.New("throttled")
			}
			if got := runner.faults(); !slices.Equal(got, want) {
				t.Errorf("got faults %+v, want %+v", got, want)
			}
			return nil
		}})
		if got := fmt.Sprint(runs); !succeeded || got != "[0s 1s 3s 7s 15s 31s 1m1s 1m31s]" || len(runner.faults()) > 0 {
			t.Errorf("succeeded %v after runs at %s, with faults %v", succeeded, got, runner.faults())
		}
	})
}
