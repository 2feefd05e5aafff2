package gce

import (
	"regexp"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// failureKind maps an error of Compute Engine to the code that the built-in provider reports
// (GetErrorInfo in cloudprovider/gce/autoscaling_gce_client.go), which operators' alerts
// match.
type failureKind struct {
	// pattern is matched against "CODE: message".
	pattern        *regexp.Regexp
	code           string
	outOfResources bool
}

// failureKinds are tried in order.
var failureKinds = []failureKind{
	{regexp.MustCompile(`^(ZONE_)?RESOURCE_POOL_EXHAUSTED(_WITH_DETAILS)?:`), "RESOURCE_POOL_EXHAUSTED", true},
	{regexp.MustCompile(`^INSUFFICIENT_CAPACITY:`), "INSUFFICIENT_CAPACITY", true},
	{regexp.MustCompile(`^\w*QUOTA`), "QUOTA_EXCEEDED", true},
	{regexp.MustCompile(`^\w*IP_SPACE_EXHAUSTED`), "IP_SPACE_EXHAUSTED", false},
	{regexp.MustCompile(`^\w*PERMISSIONS_ERROR`), "PERMISSIONS_ERROR", false},
	{regexp.MustCompile(`^\w*CONDITION_NOT_MET.*compute\.vmExternalIpAccess`), "VM_EXTERNAL_IP_ACCESS_POLICY_CONSTRAINT", false},
	{regexp.MustCompile(`reservation to be in READY state`), "RESERVATION_NOT_READY", false},
	{regexp.MustCompile(`Aggregate ?Reservation|for aggregate reservations|find the given reservation|use ReservationAffinity|` +
		`reservation must exist in the same project|reservation with workload_type|Reservation .* is incorrect|` +
		`Zone does not currently have sufficient capacity`), "INVALID_RESERVATION", false},
	{regexp.MustCompile(`Specified reservations? .* not exist`), "RESERVATION_NOT_FOUND", false},
	{regexp.MustCompile(`Specified reservation .* not have available resources`), "RESERVATION_CAPACITY_EXCEEDED", false},
	{regexp.MustCompile(`No available resources in specified reservations`), "RESERVATION_INCOMPATIBLE", false},
	{regexp.MustCompile(`^\w*CONDITION_NOT_MET.*Unsupported TPU configuration`), "UNSUPPORTED_TPU_CONFIGURATION", false},
	{regexp.MustCompile(`no automatic reservation matching`), "AUTOMATIC_RESERVATIONS_NOT_AVAILABLE", false},
	{regexp.MustCompile(`automatic reservations .* fully consumed`), "AUTOMATIC_RESERVATIONS_NO_CAPACITY", false},
}

// launchError returns why the member cannot be created, or nil. The code is that of
// the last error that matches one of failureKinds.
func launchError(member *compute.ManagedInstance) *cloud.LaunchError {
	// lastAttempt can still show an error after a retry has succeeded, and the autoscaler
	// deletes any instance that is reported with one (deleteCreatedNodesWithErrors in
	// core/static_autoscaler.go).
	if !creating(member.CurrentAction) || member.InstanceStatus == "RUNNING" || member.LastAttempt == nil || member.LastAttempt.Errors == nil {
		return nil
	}
	notStarted := slices.Contains([]string{"", "PROVISIONING", "STAGING"}, member.InstanceStatus)

	var failure *cloud.LaunchError
	var messages []string
	for _, item := range member.LastAttempt.Errors.Errors {
		text := item.Code + ": " + strings.ReplaceAll(item.Message, "\n", " ")
		switch i := slices.IndexFunc(failureKinds, func(kind failureKind) bool { return kind.pattern.MatchString(text) }); {
		case i >= 0:
			failure = &cloud.LaunchError{Code: failureKinds[i].code, OutOfResources: failureKinds[i].outOfResources}
		case !notStarted:
			continue
		case failure == nil:
			failure = &cloud.LaunchError{Code: "OTHER"}
		}
		if item.Message != "" {
			messages = append(messages, item.Message)
		}
	}
	if failure != nil {
		failure.Message = strings.Join(messages, "; ")
	}
	return failure
}
