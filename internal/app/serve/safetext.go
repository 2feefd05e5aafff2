package serve

import (
	"fmt"
	"io"
	"log/slog"

	grpcstatus "google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

// Names and messages come from clouds, clusters and callers, in any length and
// with any characters. They are escaped and shortened here, where they leave the process.

// NewLogger returns a logger of JSON lines.
func NewLogger(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: safeAttr}))
}

// safeAttr leaves a value that needs no change as it is, so that a list stays a JSON array.
func safeAttr(_ []string, attr slog.Attr) slog.Attr {
	text := attr.Value.String()
	if safe := phrase.Safe(text); safe != text {
		return slog.String(attr.Key, safe)
	}
	return attr
}

// safeError keeps a gRPC error's code.
func safeError(err error) error {
	if err == nil {
		return nil
	}
	status := grpcstatus.Convert(err)
	return grpcstatus.Error(status.Code(), phrase.Printable(status.Message()))
}

// maxEventBytes is the limit that events.k8s.io sets on a note.
const maxEventBytes = 1024

type safeRecorder struct{ to record.EventRecorder }

func (r safeRecorder) Event(object runtime.Object, eventType, reason, message string) {
	r.Eventf(object, eventType, reason, "%s", message)
}

func (r safeRecorder) Eventf(object runtime.Object, eventType, reason, format string, args ...any) {
	r.AnnotatedEventf(object, nil, eventType, reason, format, args...)
}

func (r safeRecorder) AnnotatedEventf(object runtime.Object, annotations map[string]string, eventType, reason, format string, args ...any) {
	message := phrase.Shorten(phrase.Printable(fmt.Sprintf(format, args...)), maxEventBytes)
	r.to.AnnotatedEventf(object, annotations, eventType, reason, "%s", message)
}
