package contract

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// subject is an implementation of cloud.Cloud in front of an empty account.
type subject struct {
	cloud.Cloud
	addGroup func(sim.Spec) (id string)
	// sim is nil where the account is not one of our simulators.
	sim sim.Cloud
}

func (s subject) read(t *testing.T, id string) cloud.Group {
	t.Helper()
	g, err := s.Read(t.Context(), id)
	if err != nil {
		t.Fatalf("Read(%q): %v", id, err)
	}
	return g
}

// add creates a group named workers, unless the spec says otherwise, and
// discovers and reads it as a caller would.
func (s subject) add(t *testing.T, spec sim.Spec) cloud.Group {
	t.Helper()
	spec.Name, spec.Max = cmp.Or(spec.Name, "workers"), cmp.Or(spec.Max, 10)
	id := s.addGroup(spec)
	s.list(t)
	return s.read(t, id)
}

func (s subject) list(t *testing.T) []cloud.Group {
	t.Helper()
	listing, err := s.List(t.Context())
	if err != nil || len(listing.Failed) > 0 {
		t.Fatalf("List: %v, failed scopes %v", err, listing.Failed)
	}
	return listing.Groups
}

func (s subject) machine(t *testing.T, g cloud.Group) cloud.MachineSpec {
	t.Helper()
	m, err := s.MachineSpec(t.Context(), g)
	if err != nil {
		t.Fatalf("MachineSpec(%q): %v", g.ID, err)
	}
	return m
}

// wantSize reads the group again and checks its target and live instances.
func (s subject) wantSize(t *testing.T, g cloud.Group, target, live int) cloud.Group {
	t.Helper()
	g = s.read(t, g.ID)
	if g.Target != target || g.Live() != live {
		t.Fatalf("%s has %d live of a target of %d, want %d of %d", g.Name, g.Live(), g.Target, live, target)
	}
	return g
}

func (s subject) update(g cloud.Group, change func(*sim.Group)) { s.sim.Fleet().Update(g.Name, change) }

func setEnv(tb testing.TB, env []string) {
	tb.Helper()
	for _, setting := range env {
		name, value, _ := strings.Cut(setting, "=")
		tb.Setenv(name, value)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %q", err, want)
	}
}

// wantOnly checks that an error is of one kind, since each means something else to the caller.
func wantOnly(t *testing.T, err, want error) {
	t.Helper()
	for _, kind := range []error{cloud.ErrRejected, cloud.ErrForbidden, cloud.ErrNotFound, cloud.ErrThrottled, cloud.ErrOutcomeUnknown} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Fatalf("got error %v, want only %q", err, want)
		}
	}
}

// wantMention checks that exactly one of the texts has the fragment.
func wantMention(t *testing.T, fragment string, texts ...string) {
	t.Helper()
	if found := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return !strings.Contains(text, fragment) }); len(found) != 1 {
		t.Errorf("want one mention of %q in %q", fragment, texts)
	}
}

func idsIn(g cloud.Group, state cloud.State) []string {
	var ids []string
	for _, instance := range g.Instances {
		if instance.State == state {
			ids = append(ids, instance.ID)
		}
	}
	slices.Sort(ids)
	return ids
}
