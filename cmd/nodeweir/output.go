package main

import (
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"
)

const (
	progressAfter = 2 * time.Second
	progressEvery = 5 * time.Second
)

// progress says on standard error what a slow step is doing, until it is told
// that the step is done. A quick step prints nothing.
func progress(cmd *cobra.Command, doing string) (done func()) {
	stop := make(chan struct{})
	var printing sync.WaitGroup
	printing.Go(func() {
		began := time.Now()
		for wait := progressAfter; ; wait = progressEvery {
			select {
			case <-stop:
				return
			case <-time.After(wait):
				cmd.PrintErrf("%s... %s\n", doing, time.Since(began).Round(time.Second))
			}
		}
	})
	return func() {
		close(stop)
		printing.Wait()
	}
}

// note tells the user how to read the output, and stays out of it.
func note(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln("note:", fmt.Sprintf(format, args...))
}

func printJSON[T any](cmd *cobra.Command, value T) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
