package aws

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// readError names the IAM action that failed and, where AWS said, the kind of failure.
func readError(action string, err error) error {
	action = failedAction(action, err)
	var answer smithy.APIError
	if errors.As(err, &answer) {
		if kind := refusalKind(answer, err); kind != nil {
			// The SDK's own text has a request ID, which would make one lasting
			// fault look like a new one at every poll.
			return fmt.Errorf("%s: %w: %s: %s", action, kind, answer.ErrorCode(), answer.ErrorMessage())
		}
	}
	return fmt.Errorf("%s: %w", action, err)
}

// writeError is readError for a call that, unless AWS refused it, may have been applied.
func writeError(action string, err error) error {
	var answer smithy.APIError
	if errors.As(err, &answer) && refusalKind(answer, err) != nil {
		return readError(action, err)
	}
	return fmt.Errorf("%s: %w: %w", action, cloud.ErrOutcomeUnknown, err)
}

// repeatableError marks an unknown outcome as that of a write that is safe to repeat.
type repeatableError struct{ error }

func (e repeatableError) Unwrap() []error { return []error{cloud.ErrRepeatable, e.error} }

// refusalKind classifies an answer that says nothing was done. It is nil for any other.
func refusalKind(answer smithy.APIError, err error) error {
	status := 0
	if response := (*smithyhttp.ResponseError)(nil); errors.As(err, &response) {
		status = response.HTTPStatusCode()
	}
	code := answer.ErrorCode()
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	switch {
	case throttled, code == "ResourceContention", status == http.StatusTooManyRequests:
		return cloud.ErrThrottled
	case strings.HasPrefix(code, "AccessDenied"), code == "UnauthorizedOperation":
		return cloud.ErrForbidden
	case status < http.StatusBadRequest, status >= http.StatusInternalServerError, status == http.StatusRequestTimeout:
		return nil
	// Auto Scaling has no code for a missing group or instance.
	case strings.Contains(code, "NotFound"), code == "ValidationError" && strings.Contains(answer.ErrorMessage(), "not found"):
		return cloud.ErrNotFound
	}
	return cloud.ErrRejected
}

// failedAction is the action given, unless the call never got its credentials.
func failedAction(action string, err error) string {
	for call := (*smithy.OperationError)(nil); errors.As(err, &call); err = call.Err {
		if call.ServiceID == sts.ServiceID {
			return "sts:" + call.OperationName
		}
	}
	return action
}
