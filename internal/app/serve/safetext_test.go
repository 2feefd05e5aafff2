package serve

import (
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

var hostile = "\u202e\u009b\x1b" + strings.Repeat("x", 1<<16)

const escaped = `\u202e\u009b\u001bxxx`

func TestEveryPartOfALogLineIsSafe(t *testing.T) {
	var out strings.Builder
	NewLogger(&out, slog.LevelInfo).With("pool", hostile).Info(hostile,
		"error", errors.New(hostile), "names", []string{hostile}, "zones", []string{"a", "b"}, "nodes", 3)
	var line struct {
		Msg, Pool, Error, Names string
		Zones                   []string
		Nodes                   int
	}
	if err := json.Unmarshal([]byte(out.String()), &line); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{line.Msg, line.Pool, line.Error, line.Names} {
		if len(text) > phrase.MaxTextBytes || !strings.Contains(text, escaped) {
			t.Errorf("got %d bytes: %.40q", len(text), text)
		}
	}
	if !slices.Equal(line.Zones, []string{"a", "b"}) || line.Nodes != 3 {
		t.Errorf("harmless values became %v and %v", line.Zones, line.Nodes)
	}
}

func TestEventsAreSafe(t *testing.T) {
	recorded := record.NewFakeRecorder(2)
	safeRecorder{recorded}.Event(&corev1.Pod{}, "Normal", "Held", hostile+" 70%")
	safeRecorder{recorded}.Eventf(&corev1.Pod{}, "Normal", "Held", "%s %d%%", hostile, 70)
	for range 2 {
		message := strings.TrimPrefix(<-recorded.Events, "Normal Held ")
		if len(message) > maxEventBytes || !strings.HasPrefix(message, escaped) || !strings.HasSuffix(message, "x 70%") {
			t.Errorf("got %d bytes: %.40q", len(message), message)
		}
	}
}
