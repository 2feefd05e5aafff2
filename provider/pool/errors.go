package pool

import "errors"

// A write that fails with one of these changed nothing. Its other errors are
// the cloud package's, or the context's.
var (
	// ErrUnknownPool means that discovery has found no such pool.
	ErrUnknownPool = errors.New("unknown pool")
	// ErrInvalid means that the request makes no sense for the pool.
	ErrInvalid = errors.New("invalid request")
	// ErrOutOfBounds means that the target would pass the minimum or the maximum.
	ErrOutOfBounds = errors.New("out of bounds")
	// ErrRefused means that the write would not be safe as things stand.
	ErrRefused = errors.New("refused")
	// ErrPostponed means that an increase could not be sent in time, for a fault
	// that is likely to pass sooner than the autoscaler's backoff.
	ErrPostponed = errors.New("postponed")
)
