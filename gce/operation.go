package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/google/uuid"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// apply sends the changes in turn, and follows each to its end or to that of ctx.
func (c *Cloud) apply(ctx context.Context, group ref, changes ...mutation) error {
	for done, change := range changes {
		operation, err := submit(ctx, change)
		if err == nil {
			err = c.follow(ctx, group, operation)
		}
		if err != nil && done > 0 {
			return outcomeUnknown(fmt.Sprintf("%d of %d requests were applied", done, len(changes)), err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// submit sends every attempt under one request ID, so that a repeat after a
// lost reply returns the first operation instead of starting another.
func submit(ctx context.Context, change mutation) (*compute.Operation, error) {
	requestID := uuid.NewString()
	mayHaveApplied := false
	operation, err := retry(ctx, func(ctx context.Context) (*compute.Operation, error) {
		operation, err := change(ctx, requestID)
		mayHaveApplied = mayHaveApplied || err != nil && refusalKind(err) == nil
		return operation, err
	})
	if err != nil && mayHaveApplied {
		return nil, outcomeUnknown("request "+requestID, err)
	}
	return operation, classify(err)
}

func (c *Cloud) follow(ctx context.Context, group ref, operation *compute.Operation) error {
	name := ref{project: group.project, location: group.location, name: operation.Name}

	// The wait method may return at once, unfinished.
	for backoff := newBackoff(); operation.Status != "DONE"; {
		latest, err := fetch(ctx, c.api.waitFor, name)
		if err == nil {
			operation = latest
		} else if !passing(err) {
			return outcomeUnknown("following operation "+name.name, err)
		}
		if operation.Status != "DONE" && gax.Sleep(ctx, backoff.Pause()) != nil {
			return outcomeUnknown("following operation "+name.name, ctx.Err())
		}
	}
	for _, warning := range operation.Warnings {
		c.log.InfoContext(ctx, "operation ended with a warning", "pool", group.name, "operation", operation.Name, "code", warning.Code, "warning", warning.Message)
	}
	return operationError(operation)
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
		// Plain refusals, though they come as a 403 or a 503.
	case status == http.StatusForbidden:
		kind = cloud.ErrForbidden
	case status >= http.StatusInternalServerError:
		kind = cloud.ErrOutcomeUnknown
	}
	return fmt.Errorf("%w: operation %s: %s", kind, operation.Name, strings.Join(messages, "; "))
}

// outcomeUnknown keeps only the text of cause, whose own kind may promise that
// nothing changed.
func outcomeUnknown(what string, cause error) error {
	return fmt.Errorf("%w: %s: %w", cloud.ErrOutcomeUnknown, what, errors.New(cause.Error()))
}
