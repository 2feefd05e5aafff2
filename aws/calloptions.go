package aws

import (
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// withoutRetries turns off the SDK's retries. Neither SetDesiredCapacity nor
// TerminateInstanceInAutoScalingGroup takes an idempotency token. A repeated termination may
// lower the target twice, and a repeated resize would act on an older read.
func withoutRetries(o *autoscaling.Options) { o.Retryer = aws.NopRetryer{} }

// onlyWhile sends a request only if the caller is still waiting. It checks in the HTTP client,
// because the SDK may first renew its credentials, which can take longer than the caller waits.
func onlyWhile(callerWaiting cloud.CallerWaiting) func(*autoscaling.Options) {
	return func(o *autoscaling.Options) {
		client := o.HTTPClient
		o.HTTPClient = smithyhttp.ClientDoFunc(func(request *http.Request) (*http.Response, error) {
			if err := callerWaiting.Check(); err != nil {
				return nil, err
			}
			return client.Do(request)
		})
	}
}

// withShortBackoff is for the calls that a write waits for. The SDK's own backoff can take
// six seconds over its three attempts, and the autoscaler's loop is blocked meanwhile. The
// SDK's retry quota still applies, and stops the retries during an outage.
func withShortBackoff(o *autoscaling.Options) { o.Retryer = shortBackoff(o.Retryer) }

func shortBackoff(retryer aws.Retryer) aws.Retryer {
	return retry.AddWithMaxBackoffDelay(retryer, 250*time.Millisecond)
}
