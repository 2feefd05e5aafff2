package disruption

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// retryableError is an error that may go away by itself, so the step is tried again.
// Any other error from a step undoes the move.
type retryableError struct{ error }

func (e retryableError) Unwrap() error { return e.error }

// fixableError is an error together with what the operator can do about it.
type fixableError struct {
	error
	fix string
}

func (e fixableError) Unwrap() error { return e.error }

// withFix attaches a fix to an error, which must not be nil.
func withFix(err error, fix string) error { return fixableError{err, fix} }

// fixFor says what the operator can do about an error that blocks a move.
func fixFor(err error) string {
	if fixable, ok := errors.AsType[fixableError](err); ok {
		return fixable.fix
	}
	if apierrors.IsForbidden(err) {
		return "grant nodeweir the permissions that docs/policy.md lists under Rights"
	}
	return "nodeweir will try again; if this persists, check its log"
}

// isLastingBlocker reports whether an error is a known obstacle to a drain, other than a disruption
// budget. A budget soon recovers by itself.
func isLastingBlocker(err error) bool {
	fixable, ok := errors.AsType[fixableError](err)
	return ok && fixable.fix != budgetFix
}
