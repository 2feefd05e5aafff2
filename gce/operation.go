package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// apply sends the changes in order, and waits for each until it finishes or ctx is done. It
// returns the warnings of their operations.
func (c *Cloud) apply(ctx context.Context, group ref, callerWaiting cloud.CallerWaiting, changes ...mutation) (warnings []*compute.OperationWarnings, err error) {
	for i, change := range changes {
		operation, err := c.run(ctx, group, callerWaiting, change)
		if err == nil {
			err = operationError(operation)
		}
		if err != nil && i > 0 {
			return nil, replaceKind(cloud.ErrOutcomeUnknown, fmt.Sprintf("%d of %d requests were applied", i, len(changes)), err)
		}
		if err != nil {
			return nil, err
		}
		warnings = append(warnings, operation.Warnings...)
	}
	return warnings, nil
}

// run sends a change and returns its finished operation. Every attempt has the same request
// ID, so that a repeat after a lost response returns the first operation instead of starting
// another.
func (c *Cloud) run(ctx context.Context, group ref, callerWaiting cloud.CallerWaiting, change mutation) (*compute.Operation, error) {
	requestID := c.requestIDs.idFor(group, change)
	mayHaveApplied := false
	operation, err := retry(ctx, retryWritesFor, func(ctx context.Context) (*compute.Operation, error) {
		// Renewing the token does not delay the request, because the client does that in the background,
		// minutes before it expires (cloud.google.com/go/auth, cachedTokenProvider).
		if err := callerWaiting.Check(); err != nil {
			return nil, err
		}
		operation, err := change.send(ctx, requestID)
		mayHaveApplied = mayHaveApplied || err != nil && errorKind(err) == nil
		return operation, err
	})
	switch {
	case err != nil && mayHaveApplied:
		return nil, replaceKind(cloud.ErrSafeToResend, "request "+requestID, err)
	case err != nil:
		return nil, classify(err)
	}
	if operation, err = c.waitForOperation(ctx, group, operation); err == nil {
		c.requestIDs.finish(group)
	}
	return operation, err
}

func (c *Cloud) waitForOperation(ctx context.Context, group ref, operation *compute.Operation) (*compute.Operation, error) {
	name := ref{project: group.project, location: group.location, name: operation.Name}
	var err error
	// zoneOperations.wait is best-effort, and may return at once with the operation unfinished.
	cloud.Retry(ctx, func() bool {
		if operation.Status == "DONE" {
			return true
		}
		var latest *compute.Operation
		if latest, err = fetch(ctx, c.api.waitFor, name); err != nil {
			return !isTransient(err)
		}
		operation = latest
		return operation.Status == "DONE"
	})
	if operation.Status != "DONE" {
		return nil, replaceKind(cloud.ErrSafeToResend, "waiting for operation "+name.name, cmp.Or(err, ctx.Err()))
	}
	for _, warning := range operation.Warnings {
		c.log.InfoContext(ctx, "operation finished with a warning", "pool", group.name, "operation", operation.Name, "code", warning.Code, "warning", warning.Message)
	}
	return operation, nil
}

func operationError(operation *compute.Operation) error {
	if operation.Error == nil {
		return nil
	}
	var codes string
	var messages []string
	for _, item := range operation.Error.Errors {
		codes += item.Code + " "
		messages = append(messages, item.Code+": "+item.Message)
	}

	kind := cloud.ErrRejected
	switch status := operation.HttpErrorStatusCode; {
	case strings.Contains(codes, "RATE_"), strings.Contains(codes, "RESOURCE_NOT_READY"):
		kind = cloud.ErrThrottled
	case strings.Contains(codes, "QUOTA"), strings.Contains(codes, "EXHAUSTED"):
		// These are rejections, although they come with status 403 or 503.
	case status == http.StatusForbidden:
		kind = cloud.ErrForbidden
	case status >= http.StatusInternalServerError:
		// A repeat is a new operation, but for the same names or size.
		kind = cloud.ErrSafeToResend
	}
	return fmt.Errorf("%w: operation %s: %s", kind, operation.Name, strings.Join(messages, "; "))
}

// replaceKind returns an error of the given kind. It keeps only the text of cause, whose own
// kind may claim that nothing changed.
func replaceKind(kind error, what string, cause error) error {
	return fmt.Errorf("%w: %s: %w", kind, what, errors.New(cause.Error()))
}
