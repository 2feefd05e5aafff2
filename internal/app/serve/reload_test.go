package serve

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeweir/nodeweir/internal/app/clouds"
	"github.com/nodeweir/nodeweir/internal/config"
)

const (
	enforcing = "apiVersion: nodeweir/v1\nclouds: [{aws: {names: [a]}}]\n"
	observing = enforcing + "guard: {mode: observe}\n"
)

type editedFile struct {
	*reloader
	t       *testing.T
	applies int
	outage  error
}

func newEditedFile(t *testing.T, text string) *editedFile {
	t.Helper()
	f := &editedFile{t: t, reloader: &reloader{source: config.Source{Clouds: clouds.Schemas(), File: filepath.Join(t.TempDir(), "c.yaml")}}}
	f.write(text)
	var err error
	f.reloader, err = newReloader(f.source, slog.New(slog.DiscardHandler), func(context.Context, config.Config, config.Config) error {
		f.applies++
		return f.outage
	})
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *editedFile) write(text string) {
	if err := os.WriteFile(f.source.File, []byte(text), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

// wantApplied polls often enough for the file's content to take effect, and checks the result.
func (f *editedFile) wantApplied(mode config.Mode, wantErr string) {
	f.t.Helper()
	var err error
	for range 3 {
		err = f.check(f.t.Context())
	}
	if got := f.current().Guard.Mode; got != mode || (err == nil) != (wantErr == "") || err != nil && !strings.Contains(err.Error(), wantErr) {
		f.t.Fatalf("got mode %s and error %v, want %s and %q", got, err, mode, wantErr)
	}
}

func TestABadEditKeepsTheLastGoodConfig(t *testing.T) {
	f := newEditedFile(t, enforcing)
	f.write(observing)
	f.wantApplied(config.Observe, "")
	f.write(enforcing + "guards: {}")
	f.wantApplied(config.Observe, "c.yaml:3: guards: unknown key")
	if err := os.Remove(f.source.File); err != nil {
		t.Fatal(err)
	}
	f.wantApplied(config.Observe, "no such file")
	f.write(observing)
	f.wantApplied(config.Observe, "")
	if f.applies != 1 {
		t.Errorf("applied %d configs, want 1", f.applies)
	}
}

func TestHalfAFileIsNotApplied(t *testing.T) {
	f := newEditedFile(t, observing)
	f.write(enforcing)
	if err := f.check(t.Context()); err != nil {
		t.Fatal(err)
	}
	f.write(observing)
	f.wantApplied(config.Observe, "")
	if f.applies != 0 {
		t.Error("the first half of the file was applied")
	}
}

func TestAnEditDuringAnOutageIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newEditedFile(t, enforcing)
		f.outage = errors.New("throttled")
		f.write(observing)
		f.wantApplied(config.Enforce, "throttled")
		if f.applies != 1 {
			t.Errorf("tried %d times with no pause", f.applies)
		}
		f.outage = nil
		time.Sleep(retryApplyAfter)
		f.wantApplied(config.Observe, "")
	})
}
