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

var errNoCredentials = errors.New("no AWS credentials were found in the environment, the shared config, the pod's identity or instance metadata: " +
	"set AWS_PROFILE or log in, or give the pod a role")

// lacksCredentials reports that instance metadata, which is the last of the SDK's sources, gave none.
func lacksCredentials(err error) bool {
	for call := (*smithy.OperationError)(nil); errors.As(err, &call); err = call.Err {
		if call.ServiceID == "ec2imds" {
			return true
		}
	}
	return false
}

// readError names the IAM action that failed, and wraps the kind of failure if AWS gave one.
func readError(action string, err error) error {
	if lacksCredentials(err) {
		return fmt.Errorf("%s: %w", action, errNoCredentials)
	}
	action = failedAction(action, err)
	var response smithy.APIError
	if errors.As(err, &response) {
		if kind := errorKind(response, err); kind != nil {
			// The SDK's own text has a request ID, which would make one lasting fault look
			// like a new one at every poll.
			return fmt.Errorf("%s: %w: %s: %s", action, kind, response.ErrorCode(), response.ErrorMessage())
		}
	}
	return fmt.Errorf("%s: %w", action, err)
}

// writeError is readError for a write, which may have been applied unless it was not sent or AWS rejected it.
func writeError(action string, err error) error {
	var response smithy.APIError
	if errors.Is(err, cloud.ErrNotApplied) || errors.As(err, &response) && errorKind(response, err) != nil {
		return readError(action, err)
	}
	return fmt.Errorf("%s: %w: %w", action, cloud.ErrOutcomeUnknown, err)
}

// safeToResendError marks an unknown outcome as that of a write that is safe to repeat.
type safeToResendError struct{ error }

func (e safeToResendError) Unwrap() []error { return []error{cloud.ErrSafeToResend, e.error} }

// errorKind returns the cloud package's error for a response which says that nothing was
// done, and nil for any other.
func errorKind(response smithy.APIError, err error) error {
	status := 0
	if response := (*smithyhttp.ResponseError)(nil); errors.As(err, &response) {
		status = response.HTTPStatusCode()
	}
	code := response.ErrorCode()
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	switch {
	case throttled, code == "ResourceContention", status == http.StatusTooManyRequests:
		return cloud.ErrThrottled
	case strings.HasPrefix(code, "AccessDenied"), code == "UnauthorizedOperation":
		return cloud.ErrForbidden
	case status < http.StatusBadRequest, status >= http.StatusInternalServerError, status == http.StatusRequestTimeout:
		return nil
	// Auto Scaling has no error code for a missing group or instance: it returns the
	// ValidationError of its "Common Errors" page, and only the message differs.
	case strings.Contains(code, "NotFound"), code == "ValidationError" && strings.Contains(response.ErrorMessage(), "not found"):
		return cloud.ErrNotFound
	}
	return cloud.ErrRejected
}

// failedAction returns the STS action if the call failed while it was getting its
// credentials, and otherwise the given action.
func failedAction(action string, err error) string {
	for call := (*smithy.OperationError)(nil); errors.As(err, &call); err = call.Err {
		if call.ServiceID == sts.ServiceID {
			return "sts:" + call.OperationName
		}
	}
	return action
}
