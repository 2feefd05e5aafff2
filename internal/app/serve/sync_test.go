package serve

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// loading has its nodes from the start, and all else from a given time.
type loading struct {
	nodes []*corev1.Node
	until time.Time
	fault error
}

func (l loading) Nodes() []*corev1.Node { return l.nodes }

func (l loading) Stale() error {
	if time.Now().Before(l.until) {
		return l.fault
	}
	return nil
}

func TestTheStartWaitsLongerForALargerCluster(t *testing.T) {
	slow, forbidden := errors.New("not listed yet"), apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no such permission"))
	for name, c := range map[string]struct {
		nodes        int
		fault        error
		takes, waits time.Duration
	}{
		"a large cluster that is slow":  {5000, slow, time.Minute, time.Minute},
		"a large cluster that is stuck": {5000, slow, time.Hour, 2 * time.Minute},
		"no watch works":                {0, slow, time.Hour, 20 * time.Second},
		"a permission is missing":       {5000, forbidden, time.Hour, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			err := awaitSync(t.Context(), loading{make([]*corev1.Node, c.nodes), began.Add(c.takes), c.fault}, baseSyncTimeout)
			if waited := time.Since(began); waited != c.waits || (err == nil) != (c.waits == c.takes) {
				t.Errorf("%s: got %v after %s, want a wait of %s", name, err, waited, c.waits)
			}
		})
	}
}
