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
	attempts    = 4
	callTimeout = 30 * time.Second
)

// retry repeats a call that failed in passing, which the generated client never does.
func retry[T any](ctx context.Context, call func(context.Context) (T, error)) (result T, err error) {
	attempt := 0
	cloud.Retry(ctx, func() bool {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		result, err = call(ctx)
		attempt++
		return err == nil || !passing(err) || attempt == attempts
	})
	return result, err
}

// fetch reads one resource, with retries.
func fetch[T any](ctx context.Context, get func(context.Context, ref) (T, error), r ref) (T, error) {
	result, err := retry(ctx, func(ctx context.Context) (T, error) { return get(ctx, r) })
	return result, classify(err)
}

// classify wraps err in the kind of refusal that it is, if it is one.
func classify(err error) error {
	if kind := refusalKind(err); kind != nil {
		return fmt.Errorf("%w: %w", kind, err)
	}
	return err
}

func passing(err error) bool {
	kind := refusalKind(err)
	return kind == nil || errors.Is(kind, cloud.ErrThrottled)
}

// refusalKind is nil unless the API answered that it did nothing.
func refusalKind(err error) error {
	answer, answered := errors.AsType[*googleapi.Error](err)
	if !answered || answer.Code >= http.StatusInternalServerError || answer.Code == http.StatusRequestTimeout {
		return nil
	}
	because := func(reasons ...string) bool {
		return slices.ContainsFunc(answer.Errors, func(item googleapi.ErrorItem) bool { return slices.Contains(reasons, item.Reason) })
	}
	// A rate limit, a quota and a missing permission are all 403s.
	switch {
	case answer.Code == http.StatusTooManyRequests, because("rateLimitExceeded", "userRateLimitExceeded", "resourceNotReady"):
		return cloud.ErrThrottled
	case because("quotaExceeded", "limitExceeded"):
		return cloud.ErrRejected
	case answer.Code == http.StatusUnauthorized, answer.Code == http.StatusForbidden:
		return cloud.ErrForbidden
	case answer.Code == http.StatusNotFound:
		return cloud.ErrNotFound
	}
	return cloud.ErrRejected
}
