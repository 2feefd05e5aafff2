package report

import (
	"testing"
	"time"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/nodeweir/nodeweir/internal/status"
)

func TestSavingsAreCarriedOnAndCountedOnce(t *testing.T) {
	client, start := fake.NewClientset(), time.Now()
	publishers := map[string]*Publisher{"a": NewPublisher(client, "ns"), "b": NewPublisher(client, "ns")}
	for i, step := range []struct {
		replica   string
		own, want float64
	}{{"a", 1, 1}, {"a", 2, 2}, {"b", 0, 2}, {"b", 10, 12}, {"a", 3, 13}, {"a", 4, 14}} {
		now := start.Add(time.Duration(i) * time.Minute)
		err := publishers[step.replica].Publish(t.Context(), status.Status{
			Time: now, Server: &status.Server{Replica: step.replica, Started: start, LastCall: now},
			Saved: status.Saved{Since: start, Entries: []status.Saving{{Pool: "web", Cause: status.ScaleUpAvoided, Dollars: step.own}}},
		})
		stored, loadErr := Load(t.Context(), client, "ns")
		if err != nil || loadErr != nil || len(stored.Saved.Entries) != 1 || stored.Saved.Entries[0].Dollars != step.want {
			t.Fatalf("step %d: stored %+v, want $%v; errors: %v, %v", i, stored.Saved, step.want, err, loadErr)
		}
	}
}

// A new replica compares its pools with the stored ones before it turns ready.
func TestAReplicaThatWasNeverCalledKeepsTheStatusUntilANewerOneIsReady(t *testing.T) {
	client, now := fake.NewClientset(), time.Now()
	old := status.Server{Replica: "old", Started: now.Add(-time.Hour), Ready: true}
	for _, step := range []struct {
		server status.Server
		want   string
	}{
		{old, "old"},
		{status.Server{Replica: "new", Started: now}, "old"},
		{status.Server{Replica: "new", Started: now, Ready: true}, "new"},
		{old, "new"},
	} {
		err := NewPublisher(client, "ns").Publish(t.Context(), status.Status{Time: now, Server: &step.server})
		stored, loadErr := Load(t.Context(), client, "ns")
		if err != nil || loadErr != nil || stored.Server.Replica != step.want {
			t.Fatalf("after %+v: stored %+v, want %s; errors: %v, %v", step.server, stored.Server, step.want, err, loadErr)
		}
	}
}
