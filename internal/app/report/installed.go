package report

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
)

// schema is still format 1, although typed conditions were added later. They are in
// a new field, which older releases ignore. The first release never overwrites a newer
// format, so a higher number would keep it from publishing during a rolling upgrade
// and after a rollback.
var schema = state.Schema{Name: state.StatusName, Format: 1, Derived: true}

// Load reads what the nodeweir in a namespace last published.
func Load(ctx context.Context, client kubernetes.Interface, namespace string) (status.Status, error) {
	return document(client, namespace).Load(ctx)
}

// AwaitPaused waits until the nodeweir in a namespace reports the given pause state.
func AwaitPaused(ctx context.Context, client kubernetes.Interface, namespace string, paused bool) error {
	timeoutErr := errors.New("nodeweir has not reported the change; see its log")
	err := wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		s, err := Load(ctx, client, namespace)
		switch {
		case errors.Is(err, state.ErrAbsent), err == nil && (s.Server == nil || s.Stale(time.Now())):
			return false, errors.New("no nodeweir is reporting there; check the namespace, and that its pod is running")
		case errors.Is(err, state.ErrNewerFormat):
			// After a rollback, the running release rewrites the status once it sees the change.
			timeoutErr = err
			return false, nil
		case err != nil:
			return false, err
		}
		return s.Server.Guard.Paused == paused, nil
	})
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && err != nil {
		return timeoutErr
	}
	return err
}

func document(client kubernetes.Interface, namespace string) *state.Document[status.Status] {
	return state.NewDocument[status.Status](client, namespace, schema)
}
