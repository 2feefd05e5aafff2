package main

import (
	"context"
	"fmt"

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
		if events := env.Events(); len(events) > 0 {
			r.explanation = fmt.Sprintf("pod %s: %s: %s", events[0].InvolvedObject.Name, events[0].Reason, events[0].Message)
		}
	})
	return r
}
