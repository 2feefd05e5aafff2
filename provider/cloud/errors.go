package cloud

import (
	"errors"
	"fmt"
)

// A Cloud wraps each failure in one of these errors, called its kind, which decides what the caller may do
// next. A read may also fail with an error that is none of them. A write's error may wrap
// ErrOutcomeUnknown as well as another. Then something may have changed, whatever the other says.
//
// The last two are special cases of earlier ones. They wrap them and add no text, since they tell
// only the code what to do next.
var (
	// ErrRejected means that the cloud rejected the request and changed nothing.
	ErrRejected = errors.New("rejected by the cloud")
	// ErrForbidden means that a permission is missing. Nothing changed.
	ErrForbidden = errors.New("not permitted")
	// ErrNotFound means that the group or instance does not exist.
	ErrNotFound = errors.New("not found")
	// ErrThrottled means that nothing changed and the call may be made again.
	ErrThrottled = errors.New("throttled")
	// ErrNotApplied means that a write failed in another way, such as in a read
	// that it needed, and is known to have changed nothing.
	ErrNotApplied = errors.New("not applied")
	// ErrOutcomeUnknown means that a write may or may not have been applied. The caller must
	// read the group to find out, and must not simply repeat the write.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrSafeToResend is an ErrOutcomeUnknown after which the call may be repeated, and takes effect
	// only once. The repeat has the same arguments, less any instances that a PartialDeleteError names.
	ErrSafeToResend = fmt.Errorf("%w", ErrOutcomeUnknown)
	// ErrCannotLaunchDirectly means that LaunchDirectly is not available for the group, though Increase may
	// be. Nothing changed, unless the error is also an ErrOutcomeUnknown.
	ErrCannotLaunchDirectly = fmt.Errorf("%w", ErrRejected)
)

// GrantPermissionFix is the fix for ErrForbidden.
const GrantPermissionFix = "grant that permission to nodeweir's cloud identity (deploy/iam has complete policies)"

// PartialDeleteError is how Delete fails when it knows what became of some of the
// instances. A read may not show that yet, and they must not be deleted twice.
type PartialDeleteError struct {
	// Deleted are the instances that were deleted. Each has lowered the target.
	Deleted []string
	// Gone are the instances that had already left the group. Only a read shows whether they
	// lowered the target, since an instance that the cloud replaced does not.
	Gone []string
	// Err is the failure of the rest, or ErrNotFound if there is no rest. Only
	// the rest may be sent again.
	Err error
}

func (e *PartialDeleteError) Error() string { return e.Err.Error() }

func (e *PartialDeleteError) Unwrap() error { return e.Err }

// PartialMachineSpecError is how Cloud.MachineSpec fails when it knows only what the group itself
// declares, such as options, labels and taints.
type PartialMachineSpecError struct {
	// MachineSpec has CPU and memory only if they are declared.
	MachineSpec MachineSpec
	Err         error
}

func (e *PartialMachineSpecError) Error() string { return e.Err.Error() }

func (e *PartialMachineSpecError) Unwrap() error { return e.Err }
