package aws

import (
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
)

// once turns off the SDK's retries. No write here takes an idempotency token:
// a repeated termination may lower the target twice, and a repeated resize
// would act on a reading that has aged by the backoff.
func once(o *autoscaling.Options) { o.Retryer = aws.NopRetryer{} }

// promptly is for the calls that a write waits for. The SDK's own backoff can take
// six seconds over its three attempts, during which the autoscaler's loop stands
// still. Its retry quota still applies, and ends the retries during an outage.
func promptly(o *autoscaling.Options) {
	o.Retryer = retry.AddWithMaxBackoffDelay(o.Retryer, 250*time.Millisecond)
}
