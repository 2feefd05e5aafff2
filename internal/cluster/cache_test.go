package cluster_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/nodeweir/nodeweir/internal/cluster"
)

// A busy API server ends a watch that has fallen behind, and may then take
// minutes over the listing that replaces it. No call fails meanwhile.
func TestTheCacheIsStaleWhileItIsListedAgain(t *testing.T) {
	const (
		listed  = `{"type":"BOOKMARK","object":{"kind":"Node","apiVersion":"v1","metadata":{"resourceVersion":"1","annotations":{"k8s.io/initial-events-end":"true"}}}}`
		expired = `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}`
	)
	var listings atomic.Int32
	events := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var own <-chan string
		if r.URL.Path == "/api/v1/nodes" {
			own = events
			listings.Add(1)
		}
		for http.NewResponseController(w).Flush() == nil {
			select {
			case event := <-own:
				if _, err := fmt.Fprintln(w, event); err != nil || event == expired {
					return
				}
			case <-r.Context().Done():
				return
			}
		}
	}))
	t.Cleanup(server.Close)
	view := cluster.New(kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), slog.New(slog.DiscardHandler))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { view.Run(t.Context()) })
	await := func(what string, done func() bool) {
		t.Helper()
		err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil })
		if err != nil {
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}

	events <- listed
	await("the first listing", view.NodesSynced)
	events <- expired
	if await("the second listing to begin", func() bool { return listings.Load() == 2 }); view.NodesSynced() {
		t.Error("nodes count as current while nothing watches them")
	}
	events <- listed
	await("the second listing", view.NodesSynced)
}
