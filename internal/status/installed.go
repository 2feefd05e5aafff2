package status

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/state"
)

const format = 1

// Installed reads what the nodeweir in a namespace last published.
func Installed(ctx context.Context, client kubernetes.Interface, namespace string) (Status, error) {
	return document(client, namespace).Load(ctx)
}

// AwaitPaused returns once the nodeweir in a namespace reports itself paused,
// or not paused.
func AwaitPaused(ctx context.Context, client kubernetes.Interface, namespace string, paused bool) error {
	unconfirmed := errors.New("nodeweir has not answered; see its log")
	err := wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		s, err := Installed(ctx, client, namespace)
		switch {
		case errors.Is(err, state.ErrAbsent), err == nil && (s.Server == nil || s.Stale(time.Now())):
			return false, errors.New("no nodeweir is reporting there")
		case errors.Is(err, state.ErrNewerFormat):
			// A release that was rolled back to rewrites it on seeing the switch change.
			unconfirmed = err
			return false, nil
		case err != nil:
			return false, err
		}
		return s.Server.Guard.Paused == paused, nil
	})
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && err != nil {
		return unconfirmed
	}
	return err
}

func document(client kubernetes.Interface, namespace string) *state.Document[Status] {
	return state.NewDerivedDocument[Status](client, namespace, state.StatusName, format)
}
