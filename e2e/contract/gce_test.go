package contract

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/gce"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// gceSubject is a subject with the simulator's GCE-only controls at hand.
type gceSubject struct {
	subject
	project *gcesim.Cloud
}

func startGCE(tb testing.TB) gceSubject {
	tb.Helper()
	project := gcesim.New()
	tb.Cleanup(project.Close)
	setEnv(tb, project.Env())
	return gceSubject{subject{addGroup: project.AddGroup, sim: project}, project}.selecting(tb, project.Selection())
}

// selecting returns a new client of the same simulator.
func (s gceSubject) selecting(tb testing.TB, selection gce.Config) gceSubject {
	tb.Helper()
	selection.Endpoint = s.project.Selection().Endpoint
	s.Cloud = require.Value(gce.New(tb.Context(), selection, slog.New(slog.DiscardHandler)))(tb)
	return s
}

// with makes the groups that are added from now on have the traits.
func (s gceSubject) with(traits gcesim.Group) gceSubject {
	s.addGroup = func(spec sim.Spec) string { return s.project.AddCustomGroup(spec, traits) }
	return s
}

func managed(change func(*compute.InstanceGroupManager)) gcesim.Group {
	return gcesim.Group{Manager: change}
}

func (s gceSubject) calls(operations ...string) int {
	return s.project.Faults().Calls(sim.Operation(operations...))
}

// wantListed checks the names of the groups that are not refused.
func (s gceSubject) wantListed(t *testing.T, want ...string) {
	t.Helper()
	var names []string
	for _, g := range s.list(t) {
		if g.Refusal.IsZero() {
			names = append(names, g.Name)
		}
	}
	if slices.Sort(names); !slices.Equal(names, want) {
		t.Errorf("listed %v, want %v", names, want)
	}
}

var (
	twoZones         = []string{"a", "b"}
	proactiveUpdates = managed(func(m *compute.InstanceGroupManager) { m.UpdatePolicy.Type = "PROACTIVE" })
)

func TestGCEContract(t *testing.T) {
	runContract(t, func(t *testing.T) subject { return startGCE(t).subject })
}

func TestGCEContractByResize(t *testing.T) {
	runContract(t, func(t *testing.T) subject { return startGCE(t).with(proactiveUpdates).subject })
}

func TestGCEHasTheBuiltInProvidersIDs(t *testing.T) {
	s := startGCE(t)
	g := s.add(t, sim.Spec{Zones: []string{"b"}})
	require.NoError(t, s.Increase(t.Context(), g, 1))

	if want := "https://www.googleapis.com/compute/v1/projects/acme/zones/us-central1-b/instanceGroups/workers"; g.ID != want {
		t.Errorf("the group is %s, want %s", g.ID, want)
	}
	const prefix = "gce://acme/us-central1-b/workers-"
	if id := s.read(t, g.ID).Instances[0].ID; !strings.HasPrefix(id, prefix) || len(id) != len(prefix)+4 {
		t.Errorf("the instance is %s, want %sxxxx", id, prefix)
	}
}

func TestGCESelection(t *testing.T) {
	s := startGCE(t)
	s.addGroup(sim.Spec{Name: "prod"})
	s.addGroup(sim.Spec{Name: "prod-a"})
	zoneB := s.addGroup(sim.Spec{Name: "prod-b", Zones: []string{"b"}})
	regional := s.addGroup(sim.Spec{Name: "prod-ab", Zones: twoZones})
	staging := s.addGroup(sim.Spec{Name: "staging"})
	abroad := s.with(gcesim.Group{Project: "example.com:other"}).addGroup(sim.Spec{Name: "prod-abroad"})

	prod := []string{"prod"}
	for name, test := range map[string]struct {
		selection gce.Config
		want      []string
	}{
		"the metadata server's zone":   {gce.Config{NamePrefixes: prod}, []string{"prod-a"}},
		"the metadata server's region": {gce.Config{NamePrefixes: prod, Regional: true}, []string{"prod-a", "prod-ab", "prod-b"}},
		"a zone, as typed":             {gce.Config{Project: " ACME", Locations: []string{"US-central1-B "}, NamePrefixes: []string{"Prod"}}, []string{"prod-b"}},
		"another region":               {gce.Config{Locations: []string{"us-central2"}, NamePrefixes: prod}, nil},
		"names":                        {gce.Config{Names: []string{"prod", "prod-b"}}, []string{"prod"}},
		"URLs in several projects":     {gce.Config{Names: []string{zoneB, regional, abroad}}, []string{"prod-ab", "prod-abroad", "prod-b"}},
		"a URL and a prefix":           {gce.Config{Names: []string{staging, abroad}, NamePrefixes: prod}, []string{"prod-a", "prod-abroad", "staging"}},
	} {
		t.Run(name, func(t *testing.T) { s.selecting(t, test.selection).wantListed(t, test.want...) })
	}

	empty := require.Value(s.selecting(t, gce.Config{NamePrefixes: []string{"typo"}}).List(t.Context()))(t)
	require.NoError(t, require.Lacks(empty.SearchSummary, "project acme", "starts with typo", "prod-b in us-central1-b"))

	narrow := s.selecting(t, gce.Config{NamePrefixes: prod})
	wantError(t, narrow.Increase(t.Context(), s.read(t, staging), 1), cloud.ErrNotFound)
}

func TestGCENamesWhatIsWrongWithASelection(t *testing.T) {
	silent := httptest.NewServer(http.NotFoundHandler())
	defer silent.Close()
	t.Setenv("GCE_METADATA_HOST", silent.Listener.Addr().String())

	for want, selection := range map[string]gce.Config{
		"no group is selected":      {Project: "acme"},
		"no project is configured":  {Names: []string{"workers"}},
		"no location is configured": {Project: "acme", Names: []string{"workers"}},
		"not a project ID":          {Project: "acme/zones", Names: []string{"workers"}},
		"not a zone or region":      {Locations: []string{"iowa"}, Names: []string{"workers"}},
		"plain text, not a pattern": {NamePrefixes: []string{"prod-(a|b)"}},
		"not the URL of a group":    {Names: []string{"zones/us-central1-a/workers"}},
	} {
		selection.Endpoint = silent.URL
		if _, err := gce.New(t.Context(), selection, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestGCERefusesANameThatIsSurelyMissing(t *testing.T) {
	s := startGCE(t)
	id := s.addGroup(sim.Spec{Name: "workers"})
	s = s.selecting(t, gce.Config{Names: []string{"workers", "wrokers", id + "-typo"}})
	s.wantListed(t, "workers")
	if groups := s.list(t); len(groups) != 3 || !strings.Contains(groups[0].Refusal.String(), "no managed instance group of this name") {
		t.Errorf("listed %+v", groups)
	}

	s.project.Behave(gcesim.Behaviour{Unreachable: []string{gcesim.Zone}})
	if listing, err := s.List(t.Context()); err != nil || len(listing.Groups) > 0 {
		t.Errorf("an outage gave %+v, %v", listing.Groups, err)
	}
}

func TestGCEFollowsPages(t *testing.T) {
	s := startGCE(t)
	s.project.Behave(gcesim.Behaviour{PageSize: 2})
	s.wantSize(t, s.add(t, sim.Spec{Name: "zonal", Size: 5}), 5, 5)
	s.wantSize(t, s.add(t, sim.Spec{Name: "regional", Size: 5, Zones: twoZones}), 5, 5)
	s.addGroup(sim.Spec{Name: "third"})
	s.wantListed(t, "regional", "third", "zonal")
}

func TestGCEPartialListingIsNotDeletion(t *testing.T) {
	for name, behaviour := range map[string]gcesim.Behaviour{
		"the zone is named on the last page": {Unreachable: []string{"us-central1-b"}, PageSize: 1},
		"no zone is named":                   {Unreachable: []string{"us-central1-b"}, Silent: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := startGCE(t)
			healthy, cutOff := s.add(t, sim.Spec{Name: "in-a"}), s.add(t, sim.Spec{Name: "in-b", Zones: []string{"b"}})
			s.add(t, sim.Spec{Name: "in-c", Zones: []string{"c"}})

			s.project.Behave(behaviour)
			for range 2 {
				listing, err := s.List(t.Context())
				if err != nil || len(listing.Groups) != 2 || listing.Failed[cutOff.Scope] == nil || listing.Failed[healthy.Scope] != nil {
					t.Fatalf("listed %d groups, failed scopes %v, error %v", len(listing.Groups), listing.Failed, err)
				}
			}
		})
	}
}

func TestGCEIgnoresAnOutageElsewhere(t *testing.T) {
	s := startGCE(t)
	s.addGroup(sim.Spec{Name: "workers"})
	s.project.Behave(gcesim.Behaviour{Unreachable: []string{"europe-west4-a"}})
	s.wantListed(t, "workers")
}

func TestGCEOneProjectsFailureIsItsOwn(t *testing.T) {
	s := startGCE(t)
	ids := []string{s.addGroup(sim.Spec{Name: "home"}), s.with(gcesim.Group{Project: "other"}).addGroup(sim.Spec{Name: "abroad"})}
	s = s.selecting(t, gce.Config{Names: ids})
	before := s.list(t)

	s.sim.Faults().Inject(sim.Fault{Times: 1, Effect: sim.Forbid})
	listing, err := s.List(t.Context())
	if err != nil || len(listing.Groups) != 1 {
		t.Fatalf("listed %v, %v", listing.Groups, err)
	}
	for _, g := range before {
		if listed := g.ID == listing.Groups[0].ID; listed == (listing.Failed[g.Scope] != nil) {
			t.Errorf("%s: listed is %t, and its scope's error is %v", g.Name, listed, listing.Failed[g.Scope])
		}
	}
}

func TestGCERefusesAGroupThatWouldUndoChanges(t *testing.T) {
	s := startGCE(t)
	redistributing := managed(func(m *compute.InstanceGroupManager) { m.UpdatePolicy.InstanceRedistributionType = "PROACTIVE" })
	refusals := map[string]string{
		s.add(t, sim.Spec{Name: "plain", Zones: twoZones}).ID:                                       "",
		s.with(gcesim.Group{AutoscalerMode: "OFF"}).add(t, sim.Spec{Name: "off"}).ID:                "",
		s.with(gcesim.Group{AutoscalerMode: "ON"}).add(t, sim.Spec{Name: "on", Zones: twoZones}).ID: "gcloud compute instance-groups managed update-autoscaling on --mode=off --region=us-central1 --project=acme",
		s.with(gcesim.Group{AutoscalerMode: "ONLY_SCALE_OUT"}).add(t, sim.Spec{Name: "out"}).ID:     "gcloud compute instance-groups managed update-autoscaling out --mode=off --zone=us-central1-a --project=acme",
		s.with(redistributing).add(t, sim.Spec{Name: "even", Zones: twoZones}).ID:                   "gcloud compute instance-groups managed update even --instance-redistribution-type=none --region=us-central1 --project=acme",
	}
	for _, listed := range s.list(t) {
		want := refusals[listed.ID]
		if read := s.read(t, listed.ID); !strings.HasSuffix(listed.Refusal.String(), want) || (want == "") != (listed.Refusal.IsZero()) || read.Refusal != listed.Refusal {
			t.Errorf("%s is refused with %q, and on reading with %q; want %q", listed.Name, listed.Refusal, read.Refusal, want)
		}
	}
}

func TestGCEAutoscalerThatCannotBeRead(t *testing.T) {
	s := startGCE(t).with(gcesim.Group{AutoscalerMode: "OFF"})
	s.add(t, sim.Spec{})

	removeFault := s.sim.Faults().Inject(sim.Fault{Match: sim.Operation("autoscalers.get"), Effect: sim.Fail})
	if refusal := s.list(t)[0].Refusal.String(); refusal != "" {
		t.Errorf("a transient failure led to the refusal %q", refusal)
	}
	removeFault()
	s.sim.Faults().Inject(sim.Fault{Match: sim.Operation("autoscalers.get"), Effect: sim.Forbid})
	if refusal := s.list(t)[0].Refusal.String(); !strings.Contains(refusal, "compute.autoscalers.get") {
		t.Errorf("the refusal %q does not name the permission", refusal)
	}
}
