package main

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/scenario"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/internal/config"
)

// result is how one run of an example ended.
type result struct {
	added       int
	explanation string
	err         error
}

func runExample(ctx context.Context, example example, guard config.Mode) result {
	var r result
	r.err = testenv.Run(ctx, func(t testenv.T) {
		env := example.run(t, scenario.Variant{Cloud: scenario.AWS, Guard: guard})
		r.added = env.Added()
		events := slices.DeleteFunc(env.Events(), func(event corev1.Event) bool { return event.Reason != example.event })
		if len(events) > 0 {
			first := slices.MinFunc(events, func(a, b corev1.Event) int { return a.FirstTimestamp.Compare(b.FirstTimestamp.Time) })
			r.explanation = fmt.Sprintf("pod %s: %s: %s", first.InvolvedObject.Name, first.Reason, first.Message)
		}
	})
	return r
}
