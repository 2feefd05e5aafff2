package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"google.golang.org/api/googleapi"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	maxAttempts = 4
	callTimeout = 30 * time.Second
	// retryReadsFor leaves time for every attempt.
	retryReadsFor = maxAttempts * callTimeout
	// retryWritesFor covers only quick failures. After a slow one, an order that was to be
	// cancelled may be a running instance, so the caller must read the group before it resends.
	retryWritesFor = 3 * time.Second
)

// retry repeats a call after a transient error, which the generated client never does.
// Once retryFor has passed it starts no other attempt, but lets the current one finish.
func retry[T any](ctx context.Context, retryFor time.Duration, call func(context.Context) (T, error)) (result T, err error) {
	retryCtx, cancel := context.WithTimeout(ctx, retryFor)
	defer cancel()
	attempt := 0
	cloud.Retry(retryCtx, func() bool {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		result, err = call(ctx)
		attempt++
		return err == nil || !isTransient(err) || attempt == maxAttempts
	})
	return result, err
}

// fetch reads one resource, with retries.
func fetch[T any](ctx context.Context, get func(context.Context, ref) (T, error), r ref) (T, error) {
	result, err := retry(ctx, retryReadsFor, func(ctx context.Context) (T, error) { return get(ctx, r) })
	return result, classify(err)
}

// classify wraps err in its errorKind, if it has one.
func classify(err error) error {
	if kind := errorKind(err); kind != nil {
		return fmt.Errorf("%w: %w", kind, err)
	}
	return err
}

func isTransient(err error) bool {
	kind := errorKind(err)
	return kind == nil && !errors.Is(err, cloud.ErrNotApplied) || errors.Is(kind, cloud.ErrThrottled)
}

// errorKind returns the cloud package's error for a response which says that nothing was
// done, and nil for any other.
func errorKind(err error) error {
	response, answered := errors.AsType[*googleapi.Error](err)
	if !answered || response.Code >= http.StatusInternalServerError || response.Code == http.StatusRequestTimeout {
		return nil
	}
	because := func(reasons ...string) bool {
		return slices.ContainsFunc(response.Errors, func(item googleapi.ErrorItem) bool { return slices.Contains(reasons, item.Reason) })
	}
	// A rate limit, an exceeded quota and a missing permission all have status 403, and only
	// the reason differs: https://cloud.google.com/compute/docs/api-rate-limits
	switch {
	case response.Code == http.StatusTooManyRequests, because("rateLimitExceeded", "userRateLimitExceeded", "resourceNotReady"):
		return cloud.ErrThrottled
	case because("quotaExceeded", "limitExceeded"):
		return cloud.ErrRejected
	case response.Code == http.StatusUnauthorized, response.Code == http.StatusForbidden:
		return cloud.ErrForbidden
	case response.Code == http.StatusNotFound:
		return cloud.ErrNotFound
	}
	return cloud.ErrRejected
}
