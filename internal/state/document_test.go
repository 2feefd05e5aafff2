package state

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes/fake"
)

// appending returns a step that adds to a JSON string.
func appending(suffix string) Migration {
	return func(content json.RawMessage) (json.RawMessage, error) {
		var text string
		if err := json.Unmarshal(content, &text); err != nil {
			return nil, err
		}
		return json.Marshal(text + suffix)
	}
}

func TestAnOlderFormatIsMigratedStepByStep(t *testing.T) {
	steps := map[int]Migration{1: appending(" 1to2"), 2: appending(" 2to3")}
	for format, want := range map[int]string{1: "stored 1to2 2to3", 2: "stored 2to3", 3: "stored"} {
		client := fake.NewClientset()
		older := NewDocument[string](client, "ns", Schema{Name: "doc", Format: format, Migrations: steps})
		current := NewDocument[string](client, "ns", Schema{Name: "doc", Format: 3, Migrations: steps})
		save(t, older, "stored")
		wantLoad(t, current, want, nil)
		// A rollback before the first Save loses nothing.
		wantLoad(t, older, "stored", nil)

		save(t, current, "saved")
		wantLoad(t, current, "saved", nil)
		if err := older.Save(t.Context(), "rolled back"); errors.Is(err, ErrNewerFormat) != (format < 3) {
			t.Errorf("saving format %d over format 3: %v", format, err)
		}
	}
}

func TestAFailedMigrationIsAnErrorAndKeepsTheContent(t *testing.T) {
	for cause, second := range map[string]Migration{
		"there is no step for format 2": nil,
		"the step for format 2 failed":  func(json.RawMessage) (json.RawMessage, error) { return nil, errors.New("a bug") },
		"cannot unmarshal number":       func(json.RawMessage) (json.RawMessage, error) { return json.RawMessage("7"), nil },
	} {
		client := fake.NewClientset()
		older := NewDocument[string](client, "ns", Schema{Name: "doc", Format: 1})
		schema := Schema{Name: "doc", Format: 3, Migrations: map[int]Migration{1: appending(""), 2: second}}
		current := NewDocument[string](client, "ns", schema)
		save(t, older, "stored")
		wantLoad(t, current, "", ErrMigration)
		if err := current.Save(t.Context(), "empty"); !errors.Is(err, ErrMigration) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
		wantLoad(t, older, "stored", nil)

		schema.Derived = true
		save(t, NewDocument[string](client, "ns", schema), "derived")
		wantLoad(t, current, "derived", nil)
	}
}

func save(t *testing.T, d *Document[string], value string) {
	t.Helper()
	if err := d.Save(t.Context(), value); err != nil {
		t.Fatal(err)
	}
}

func wantLoad(t *testing.T, d *Document[string], want string, wantErr error) {
	t.Helper()
	if got, err := d.Load(t.Context()); got != want || !errors.Is(err, wantErr) {
		t.Errorf("format %d loaded %q, %v; want %q, %v", d.schema.Format, got, err, want, wantErr)
	}
}
