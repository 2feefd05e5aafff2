package doctor

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/status"
)

// The message is the same in every case, so only the reason can decide.
func TestAConditionIsClassifiedByItsReasonAndKeepsItsFix(t *testing.T) {
	for reason, want := range map[condition.Reason]struct {
		check    string
		severity Severity
	}{
		condition.ListForbidden:             {cloudRightsCheck, Blocks},
		condition.ReadForbidden:             {cloudRightsCheck, Blocks},
		condition.TemplateForbidden:         {cloudRightsCheck, Blocks},
		condition.IncreaseForbidden:         {cloudRightsCheck, Blocks},
		condition.OptionalPermissionMissing: {cloudRightsCheck, Warning},
		condition.ListFailed:                {poolsCheck, Blocks},
		condition.NoPoolServed:              {poolsCheck, Blocks},
		condition.NoGroupSelected:           {poolsCheck, Blocks},
		condition.IncreaseFailed:            {poolsCheck, Blocks},
		condition.NodeNeverUsable:           {poolsCheck, Blocks},
		condition.MinimumUnmet:              {poolsCheck, Blocks},
		condition.LaunchSuspended:           {poolsCheck, Blocks},
		condition.TerminateSuspended:        {poolsCheck, Wastes},
		condition.ConsolidationBlocked:      {poolsCheck, Wastes},
		condition.AZRebalanceEnabled:        {rebalanceCheck, Wastes},
		condition.ReadFailed:                {poolsCheck, Warning},
		condition.ConfigRejected:            {poolsCheck, Warning},
		"FromALaterRelease":                 {poolsCheck, Warning},
	} {
		findings, err := conditionCheck(want.check)(withFault(condition.New(reason, "listing groups: not permitted", "its own fix")))
		if err != nil || len(findings) != 1 || findings[0].Severity != want.severity || findings[0].Reason != reason || findings[0].Fix != "its own fix" {
			t.Errorf("%s: got %+v, %v; want %v", reason, findings, err, want)
		}
	}
}

func TestAnUnclassifiedConditionIsShownAndMarksTheCheckIncomplete(t *testing.T) {
	findings, err := conditionCheck(poolsCheck)(withFault(condition.New(condition.Unclassified, "listing groups: not permitted", "")))
	if !errors.Is(err, errUnclassified) || len(findings) != 1 || findings[0].Problem != "listing groups: not permitted" || findings[0].Fix == "" {
		t.Errorf("got %+v, %v", findings, err)
	}
}

func withFault(fault condition.Condition) *snapshot {
	pool := status.Pool{Name: "web", Template: &corev1.Node{}, Conditions: status.Conditions{Faults: condition.List{fault}}}
	return &snapshot{status: status.Status{Pools: []status.Pool{pool}}}
}
