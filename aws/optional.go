package aws

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// optionalAction is an IAM action that nodeweir can do without.
type optionalAction struct {
	name string
	loss string
}

var (
	describeActivities = optionalAction{"autoscaling:DescribeScalingActivities", "a failed launch is noticed only when the autoscaler's provisioning time runs out"}
	describeImages     = optionalAction{"ec2:DescribeImages", "templates ignore the image's operating system and disk size"}
	describeNodegroup  = optionalAction{"eks:DescribeNodegroup", "templates lack the labels and taints of managed node groups"}
	setProtection      = optionalAction{"autoscaling:SetInstanceProtection", "running instances are not protected while launches are cancelled"}
)

func (a optionalAction) warn(m *cloud.Machine) { m.Warnf("%s is not permitted, so %s", a.name, a.loss) }

// askAgainAfter lets a mended policy take effect without a restart, yet keeps
// denials from filling the account's audit trail.
const askAgainAfter = 15 * time.Minute

// optionalActions remembers which optional actions the IAM policy denies.
type optionalActions struct {
	log *slog.Logger

	mu       sync.Mutex
	deniedAt map[optionalAction]time.Time
}

func newOptionalActions(log *slog.Logger) *optionalActions {
	return &optionalActions{log: log, deniedAt: map[optionalAction]time.Time{}}
}

// try makes the call unless it was denied lately. A denial is no error, and
// only the first is logged.
func (o *optionalActions) try(action optionalAction, call func() error) (permitted bool, err error) {
	o.mu.Lock()
	deniedAt, denied := o.deniedAt[action]
	o.mu.Unlock()
	if denied && time.Since(deniedAt) < askAgainAfter {
		return false, nil
	}

	if err = call(); err == nil {
		return true, nil
	}
	if failure := readError(action.name, err); !errors.Is(failure, cloud.ErrForbidden) || failedAction(action.name, err) != action.name {
		return true, failure
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if _, reported := o.deniedAt[action]; !reported {
		o.log.Warn("An optional permission is missing", "action", action.name, "effect", action.loss)
	}
	o.deniedAt[action] = time.Now()
	return false, nil
}
