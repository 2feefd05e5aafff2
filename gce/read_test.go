package gce

import (
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// member takes each error as "CODE: message".
func member(action, status, goal string, errors ...string) *compute.ManagedInstance {
	attempt := &compute.ManagedInstanceLastAttemptErrors{}
	for _, text := range errors {
		code, message, _ := strings.Cut(text, ": ")
		attempt.Errors = append(attempt.Errors, &compute.ManagedInstanceLastAttemptErrorsErrors{Code: code, Message: message})
	}
	return &compute.ManagedInstance{CurrentAction: action, InstanceStatus: status, TargetStatus: goal, LastAttempt: &compute.ManagedInstanceLastAttempt{Errors: attempt}}
}

func TestInstanceStates(t *testing.T) {
	const soldOut = "ZONE_RESOURCE_POOL_EXHAUSTED: sold out"
	for name, test := range map[string]struct {
		member *compute.ManagedInstance
		want   cloud.State
	}{
		"ordered":                     {member("CREATING", "", "RUNNING"), cloud.Ordered},
		"queued":                      {member("CREATING", "PENDING", ""), cloud.Ordered},
		"booting":                     {member("CREATING_WITHOUT_RETRIES", "STAGING", ""), cloud.Booting},
		"retrying":                    {member("CREATING", "STAGING", "", soldOut), cloud.Ordered},
		"up after a failed attempt":   {member("CREATING", "RUNNING", "", soldOut), cloud.Booting},
		"under repair":                {member("RECREATING", "", ""), cloud.Booting},
		"preempted with no way back":  {member("RECREATING", "TERMINATED", "", soldOut), cloud.Ordered},
		"being verified":              {member("VERIFYING", "RUNNING", "", soldOut), cloud.Running},
		"restarting":                  {member("RESTARTING", "STOPPING", "RUNNING"), cloud.Running},
		"suspended":                   {member("NONE", "SUSPENDED", "SUSPENDED"), cloud.Standby},
		"being made for standby":      {member("CREATING", "", "STOPPED"), cloud.Standby},
		"waking":                      {member("RESUMING", "SUSPENDED", "RUNNING"), cloud.Booting},
		"abandoned":                   {member("ABANDONING", "RUNNING", ""), cloud.Deleting},
		"shutting down to be deleted": {member("STOPPING", "PENDING_STOP", "DELETED"), cloud.Deleting},
	} {
		if got := state(test.member); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestLaunchErrorsHaveTheBuiltInProvidersCodesAndClasses(t *testing.T) {
	outOfResources := map[string]bool{"RESOURCE_POOL_EXHAUSTED": true, "INSUFFICIENT_CAPACITY": true, "QUOTA_EXCEEDED": true}
	for text, want := range map[string]string{
		"RESOURCE_POOL_EXHAUSTED":                   "RESOURCE_POOL_EXHAUSTED",
		"ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS": "RESOURCE_POOL_EXHAUSTED",
		"INSUFFICIENT_CAPACITY":                     "INSUFFICIENT_CAPACITY",
		"CPUS_QUOTA_EXCEEDED":                       "QUOTA_EXCEEDED",
		"IP_SPACE_EXHAUSTED_WITH_DETAILS":           "IP_SPACE_EXHAUSTED",
		"PERMISSIONS_ERROR":                         "PERMISSIONS_ERROR",
		"INTERNAL_ERROR: not about QUOTA":           "OTHER",
		"CONDITION_NOT_MET: something else":         "OTHER",

		"CONDITION_NOT_MET: Failed.\nConstraint constraints/compute.vmExternalIpAccess violated for project 1": "VM_EXTERNAL_IP_ACCESS_POLICY_CONSTRAINT",
		"CONDITION_NOT_MET: Unsupported TPU configuration":                                                     "UNSUPPORTED_TPU_CONFIGURATION",
		"X: it requires reservation to be in READY state":                                                      "RESERVATION_NOT_READY",
		"X: Reservation r is incorrect for the requested resources":                                            "INVALID_RESERVATION",
		"X: Incompatible AggregateReservation VMFamily":                                                        "INVALID_RESERVATION",
		"X: Specified reservations [r] do not exist":                                                           "RESERVATION_NOT_FOUND",
		"X: Specified reservation r does not have available resources for the request.":                        "RESERVATION_CAPACITY_EXCEEDED",
		"X: No available resources in specified reservations":                                                  "RESERVATION_INCOMPATIBLE",
		"X: There is no automatic reservation matching the instance in your project":                           "AUTOMATIC_RESERVATIONS_NOT_AVAILABLE",
		"X: All automatic reservations in your project, or shared with your project, are fully consumed":       "AUTOMATIC_RESERVATIONS_NO_CAPACITY",
	} {
		if got := launchError(member("CREATING", "", "", text)); got == nil || got.Code != want || got.OutOfResources != outOfResources[want] {
			t.Errorf("%q gave %+v, want %s", text, got, want)
		}
	}
}

func TestTheLastKnownLaunchErrorGivesTheCode(t *testing.T) {
	got := launchError(member("CREATING", "", "", "PERMISSIONS_ERROR: one", "QUOTA_EXCEEDED: two", "UNHEARD_OF: three"))
	if want := (cloud.LaunchError{Code: "QUOTA_EXCEEDED", Message: "one; two; three", OutOfResources: true}); got == nil || *got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := launchError(member("RECREATING", "STOPPING", "", "UNHEARD_OF: three")); got != nil {
		t.Errorf("an unknown error on a VM that did start gave %+v", got)
	}
}
