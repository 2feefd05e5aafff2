package contract

import (
	"context"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// wantWrites checks the methods that started operations, each under its own request ID.
func (s gceSubject) wantWrites(t *testing.T, want ...string) {
	t.Helper()
	var methods []string
	requestIDs := map[string]bool{"": true}
	for _, operation := range s.project.Operations() {
		methods = append(methods, strings.TrimPrefix(path.Ext(operation.OperationType), "."))
		if requestIDs[operation.ClientOperationId] {
			t.Errorf("%s has the request ID %q", operation.OperationType, operation.ClientOperationId)
		}
		requestIDs[operation.ClientOperationId] = true
	}
	if !slices.Equal(methods, want) {
		t.Errorf("wrote %v, want %v", methods, want)
	}
}

func TestGCEGrowsAsTheGroupAllows(t *testing.T) {
	for name, test := range map[string]struct {
		traits gcesim.Group
		want   string
	}{
		"plain":              {gcesim.Group{}, "createInstances"},
		"proactive updates":  {proactiveUpdates, "resize"},
		"an idle autoscaler": {gcesim.Group{AutoscalerMode: "OFF"}, "resize"},
		"numbered names":     {managed(func(m *compute.InstanceGroupManager) { m.BaseInstanceName = "vm-###" }), "resize"},
		"a standby pool":     {managed(func(m *compute.InstanceGroupManager) { m.StandbyPolicy.Mode = "SCALE_OUT_POOL" }), "resize"},
		"bulk mode": {managed(func(m *compute.InstanceGroupManager) {
			m.TargetSizePolicy = &compute.InstanceGroupManagerTargetSizePolicy{Mode: "BULK"}
		}), "resize"},
	} {
		for kind, zones := range map[string][]string{"zonal": nil, "regional": twoZones} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				s := startGCE(t).with(test.traits)
				g := s.add(t, sim.Spec{Size: 1, Zones: zones})
				require.NoError(t, s.Increase(t.Context(), g, 2))
				g = s.wantSize(t, g, 3, 3)
				require.NoError(t, s.Delete(t.Context(), g, idsIn(g, cloud.Running)[1:], nil))
				s.wantSize(t, g, 1, 1)
				s.wantWrites(t, test.want, "deleteInstances")
			})
		}
	}
}

func TestGCEGrowthKeepsAnotherWritersChange(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{Size: 1})
	s.update(g, func(group *sim.Group) { group.Resize(5) })
	require.NoError(t, s.Increase(t.Context(), g, 1))
	s.wantSize(t, g, 6, 6)
}

func TestGCEBatchesAndLimits(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{})
	wantOnly(t, s.Increase(t.Context(), g, g.Max+1), cloud.ErrRejected)

	require.NoError(t, s.Increase(t.Context(), g, 1001))
	g = s.wantSize(t, g, 1001, 1001)
	require.NoError(t, s.Delete(t.Context(), g, idsIn(g, cloud.Running), nil))
	g = s.wantSize(t, g, 0, 0)
	s.wantWrites(t, "createInstances", "createInstances", "deleteInstances", "deleteInstances")

	s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1})
	s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Forbid})
	wantOnly(t, s.Increase(t.Context(), g, 1001), cloud.ErrOutcomeUnknown)
}

func TestGCERetriesAWriteUnderOneRequestID(t *testing.T) {
	for _, effect := range []sim.Effect{sim.LoseReply, sim.Throttle, sim.Fail} {
		t.Run(string(effect), func(t *testing.T) {
			s := startGCE(t)
			g := s.add(t, sim.Spec{})
			s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 2, Effect: effect})
			require.NoError(t, s.Increase(t.Context(), g, 2))
			s.wantSize(t, g, 2, 2)
			s.wantWrites(t, "createInstances")
		})
	}
}

func TestGCEDistinguishesARateLimitFromAMissingPermission(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{})

	removeFault := s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Forbid})
	wantOnly(t, s.Increase(t.Context(), g, 1), cloud.ErrForbidden)
	if calls := s.sim.Faults().Calls(sim.Writes); calls != 1 {
		t.Errorf("a forbidden write was sent %d times", calls)
	}
	removeFault()
	s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Throttle})
	wantOnly(t, s.Increase(t.Context(), g, 1), cloud.ErrThrottled)
}

func TestGCERejectionAfterALostReplyProvesNothing(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{})
	s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: sim.LoseReply})
	s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Forbid})
	wantOnly(t, s.Increase(t.Context(), g, 1), cloud.ErrOutcomeUnknown)
	s.wantSize(t, g, 1, 1)
}

func TestGCEWaitsForAnOperationToFinish(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{})
	s.project.Behave(gcesim.Behaviour{OperationDelay: 300 * time.Millisecond})
	require.NoError(t, s.Increase(t.Context(), g, 1))
	g = s.wantSize(t, g, 1, 1)

	// More failures in a row than one call's retries cover.
	s.sim.Faults().Inject(sim.Fault{Match: sim.Operation("zoneOperations.wait"), Times: 4, Effect: sim.Throttle})
	require.NoError(t, s.Increase(t.Context(), g, 1))
	s.wantSize(t, g, 2, 2)
}

func TestGCEOperationThatCannotBeRead(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{})
	s.project.Behave(gcesim.Behaviour{OperationDelay: time.Hour})
	wait := sim.Operation("zoneOperations.wait")

	s.sim.Faults().Inject(sim.Fault{Match: wait, Times: 1, Effect: sim.Forbid})
	wantOnly(t, s.Increase(t.Context(), g, 1), cloud.ErrOutcomeUnknown)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s.sim.Faults().Inject(sim.Fault{Match: wait, Before: cancel})
	wantOnly(t, s.Increase(ctx, g, 1), cloud.ErrOutcomeUnknown)
}

func TestGCEOperationThatEndsInAnError(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{})
	for failure, want := range map[gcesim.OperationFailure]error{
		{Status: http.StatusForbidden, Code: "QUOTA_EXCEEDED"}:                        cloud.ErrRejected,
		{Status: http.StatusForbidden, Code: "RESOURCE_OPERATION_RATE_EXCEEDED"}:      cloud.ErrThrottled,
		{Status: http.StatusForbidden, Code: "PERMISSIONS_ERROR"}:                     cloud.ErrForbidden,
		{Status: http.StatusBadRequest, Code: "INVALID_USAGE"}:                        cloud.ErrRejected,
		{Status: http.StatusServiceUnavailable, Code: "ZONE_RESOURCE_POOL_EXHAUSTED"}: cloud.ErrRejected,
		{Status: http.StatusServiceUnavailable, Code: "INTERNAL_ERROR"}:               cloud.ErrOutcomeUnknown,
	} {
		s.project.Behave(gcesim.Behaviour{OperationFailure: &failure})
		err := s.Increase(t.Context(), g, 1)
		if wantOnly(t, err, want); !strings.Contains(err.Error(), failure.Code) {
			t.Errorf("%q does not name %s", err, failure.Code)
		}
	}
}

// kubernetes/autoscaler#5213
func TestGCEDeletesTwoOfWhichOneIsAlreadyDeleting(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{Size: 4})
	ids := idsIn(g, cloud.Running)[:2]
	s.update(g, func(group *sim.Group) {
		group.DeleteDelay = time.Hour
		group.Delete(path.Base(ids[0]))
	})
	partial, _ := errors.AsType[*cloud.PartialDeleteError](s.Delete(t.Context(), g, ids, nil))
	if partial == nil || !slices.Equal(partial.Gone, ids[:1]) || !slices.Equal(partial.Deleted, ids[1:]) {
		t.Errorf("got %#v, want the first gone and the second deleted", partial)
	}
	s.wantSize(t, g, 2, 2)
}

func TestGCECancelsFailingOrdersFirst(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{Size: 1})
	s.update(g, func(group *sim.Group) {
		group.LaunchDelay = time.Hour
		group.Order("pending")
		group.Order("failed")
		group.Find("failed").Failure = &sim.Failure{}
	})
	require.NoError(t, s.Cancel(t.Context(), s.read(t, g.ID), 1, nil))
	if left := idsIn(s.wantSize(t, g, 2, 1), cloud.Ordered); path.Base(left[0]) != "pending" {
		t.Errorf("left %v", left)
	}
}

func TestGCECancelNeverLetsTheCloudPickAnInstance(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{Size: 2})
	old := idsIn(g, cloud.Running)
	s.update(g, func(group *sim.Group) {
		group.LaunchDelay = time.Hour
		group.Order("late")
	})
	s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Before: func() { s.update(g, func(group *sim.Group) { group.Launch("late") }) }})

	require.NoError(t, s.Cancel(t.Context(), s.read(t, g.ID), 1, nil))
	if left := idsIn(s.wantSize(t, g, 2, 2), cloud.Running); !slices.Equal(left, old) {
		t.Errorf("left %v, want %v", left, old)
	}
}

var queuedOrders = gcesim.Group{Member: func(member *compute.ManagedInstance) {
	if member.InstanceStatus == "" {
		member.Instance = ""
	}
}}

func TestGCEDeletesQueuedInstancesByName(t *testing.T) {
	s := startGCE(t).with(queuedOrders)
	g := s.add(t, sim.Spec{Size: 2})
	s.update(g, func(group *sim.Group) { group.LaunchDelay = time.Hour })
	require.NoError(t, s.Increase(t.Context(), g, 1))
	g = s.wantSize(t, g, 3, 2)
	s.list(t)

	require.NoError(t, s.Delete(t.Context(), g, append(idsIn(g, cloud.Ordered), idsIn(g, cloud.Running)[0]), nil))
	s.wantSize(t, g, 1, 1)
}

func TestGCEDeletesQueuedInstancesByNameAfterTheirGroupHasChanged(t *testing.T) {
	s := startGCE(t).with(queuedOrders)
	g := s.add(t, sim.Spec{Size: 2})
	s.update(g, func(group *sim.Group) { group.LaunchDelay = time.Hour })
	require.NoError(t, s.Increase(t.Context(), g, 1))
	g = s.wantSize(t, g, 3, 2)
	s.update(g, func(group *sim.Group) { group.Version++ })
	s.list(t)

	require.NoError(t, s.Delete(t.Context(), g, idsIn(g, cloud.Ordered), nil))
	s.wantSize(t, g, 2, 2)
}

func TestGCERegionalOrdersWithNoZoneYet(t *testing.T) {
	s := startGCE(t).with(queuedOrders)
	outOfCapacity := func(spec sim.Spec) cloud.Group {
		g := s.add(t, spec)
		s.update(g, func(group *sim.Group) { group.Failure = &sim.Failure{} })
		require.NoError(t, s.Increase(t.Context(), g, 2))
		if g = s.wantSize(t, g, spec.Size+2, spec.Size); g.LaunchError == nil || len(g.Instances) != spec.Size {
			t.Fatalf("got instances %v and launch error %v", g.Instances, g.LaunchError)
		}
		return g
	}

	empty := outOfCapacity(sim.Spec{Name: "empty", Zones: twoZones})
	require.NoError(t, s.Cancel(t.Context(), empty, 2, nil))
	s.wantSize(t, empty, 0, 0)

	inUse := outOfCapacity(sim.Spec{Name: "in-use", Zones: twoZones, Size: 1})
	wantOnly(t, s.Cancel(t.Context(), inUse, 2, nil), cloud.ErrRejected)
	s.wantSize(t, inUse, 3, 1)
}
