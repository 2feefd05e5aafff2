package main

import (
	"context"
	"fmt"

	"github.com/nodeweir/nodeweir/e2e/scenario"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/internal/config"
)

// run is how one playing of a story ended.
type run struct {
	added       int
	explanation string
	err         error
}

func play(ctx context.Context, story story, guard config.Mode) run {
	var r run
	r.err = testenv.Run(ctx, func(t testenv.T) {
		g := story.play(t, scenario.Stage{Cloud: scenario.AWS, Guard: guard})
		r.added = g.Added()
		if events := g.Events(); len(events) > 0 {
			r.explanation = fmt.Sprintf("pod %s: %s: %s", events[0].InvolvedObject.Name, events[0].Reason, events[0].Message)
		}
	})
	return r
}
