package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/progress"
)

// showProgress says on standard error what a slow step is doing.
func showProgress(cmd *cobra.Command, doing string) (done func()) {
	return progress.Show(func(elapsed time.Duration) { cmd.PrintErrf("%s... %s\n", doing, elapsed) })
}

// note prints a remark about the output to standard error.
func note(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln("note:", phrase.Safe(fmt.Sprintf(format, args...)))
}

func printJSON[T any](cmd *cobra.Command, value T) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

// addOutput adds -o, whose default is the first of formats.
func addOutput(flags *pflag.FlagSet, formats ...string) *choice {
	output := &choice{value: formats[0], allowed: formats}
	flags.VarP(output, "output", "o", "output format")
	return output
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice) Set(text string) error {
	if text = strings.ToLower(strings.TrimSpace(text)); !slices.Contains(c.allowed, text) {
		return fmt.Errorf("write %s", strings.Join(c.allowed, " or "))
	}
	c.value = text
	return nil
}

// discardLog is the logger of every command except serve. Those commands report problems in their output.
var discardLog = slog.New(slog.DiscardHandler)
