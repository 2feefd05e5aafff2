package config

import (
	"fmt"
	"slices"
	"strings"
)

// maxProblemsShown keeps a file that is not a config at all from filling the screen.
const maxProblemsShown = 50

// Problem is one mistake in a config file or a flag.
type Problem struct {
	// Source is the file's name, or the flag as it was given.
	Source string
	// Line and Field are unset where the mistake has no one place.
	Line  int
	Field string
	Cause string
}

func (p Problem) String() string {
	where := p.Source
	if p.Line > 0 {
		where += fmt.Sprintf(":%d", p.Line)
	}
	if p.Field != "" {
		where += ": " + p.Field
	}
	return where + ": " + p.Cause
}

// ProblemsError is every mistake that was found, with one on each line.
type ProblemsError []Problem

// OnlyInFlags reports whether each mistake is in the value of a flag.
func (ps ProblemsError) OnlyInFlags() bool {
	return !slices.ContainsFunc(ps, func(p Problem) bool { return !strings.HasPrefix(p.Source, "--") })
}

func (ps ProblemsError) Error() string {
	var lines []string
	for _, p := range ps[:min(len(ps), maxProblemsShown)] {
		lines = append(lines, p.String())
	}
	if hidden := len(ps) - len(lines); hidden > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", hidden))
	}
	return strings.Join(lines, "\n")
}

// ValueError is a value that could not be parsed. Its parts are separate because
// a cloud reports a bad tag as a condition, which has a field for the fix.
type ValueError struct {
	// Message says what is wrong, and Fix what to write instead.
	Message, Fix string
}

func (e ValueError) Error() string { return e.Message + ": " + e.Fix }
