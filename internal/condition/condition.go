// Package condition is how every part of nodeweir reports a problem to the
// operator. Code checks a condition's Reason and never parses its text, so the
// text may be improved at any time.
package condition

import (
	"slices"
	"strings"
)

// Condition is one problem. Unlike a Kubernetes condition it has no status: it exists only while
// it is true. The zero value is none.
type Condition struct {
	Reason Reason `json:"reason"`
	// Message says what happened.
	Message string `json:"message"`
	// Fix says what to do about it. It is empty if there is nothing to do.
	Fix string `json:"fix,omitempty"`
}

// New returns a Condition.
func New(reason Reason, message, fix string) Condition {
	return Condition{Reason: reason, Message: message, Fix: fix}
}

// IsZero reports whether there is no problem.
func (c Condition) IsZero() bool { return c == Condition{} }

// String is the message and the fix on one line.
func (c Condition) String() string {
	if c.Fix == "" {
		return c.Message
	}
	return c.Message + "; " + c.Fix
}

// List is the conditions of one object.
type List []Condition

// Has reports whether one of the conditions has the reason.
func (l List) Has(reason Reason) bool {
	return slices.ContainsFunc(l, func(c Condition) bool { return c.Reason == reason })
}

// Strings has one line for each condition.
func (l List) Strings() []string {
	var lines []string
	for _, c := range l {
		lines = append(lines, c.String())
	}
	return lines
}

func (l List) String() string { return strings.Join(l.Strings(), "\n") }
