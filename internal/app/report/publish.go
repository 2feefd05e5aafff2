package report

import (
	"context"
	"reflect"

	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
)

// Publisher writes one replica's status. It is not safe for concurrent use.
type Publisher struct {
	document *state.Document[status.Status]
	last     status.Status
}

// NewPublisher returns the publisher for a namespace.
func NewPublisher(client kubernetes.Interface, namespace string) *Publisher {
	return &Publisher{document: document(client, namespace)}
}

// Publish writes s, which must have a status.Server, if it has changed or a heartbeat
// is due. Of several replicas, the one that the autoscaler called last writes.
func (p *Publisher) Publish(ctx context.Context, s status.Status) error {
	if !needsPublishing(s, p.last) {
		return nil
	}
	// If the stored one cannot be read, Save replaces it or reports the same error.
	if stored, err := p.document.Load(ctx); err != nil || !takesPrecedence(stored, s) {
		if err := p.document.Save(ctx, withSafeMessages(s)); err != nil {
			return err
		}
	}
	p.last = s
	return nil
}

func needsPublishing(s, last status.Status) bool {
	if s.Time.Sub(last.Time) >= status.HeartbeatInterval {
		return true
	}
	// The autoscaler calls every few seconds. Only its first call after a long gap
	// counts as a change, because that may mean that this replica has taken over.
	server := *s.Server
	if server.LastCall.Sub(last.Server.LastCall) < 2*status.HeartbeatInterval {
		server.LastCall = last.Server.LastCall
	}
	s.Time, s.Server = last.Time, &server
	return !reflect.DeepEqual(s, last)
}

// takesPrecedence reports whether s is another replica's status, which other must not replace.
func takesPrecedence(s, other status.Status) bool {
	if s.Server == nil || s.Server.Replica == other.Server.Replica || s.Stale(other.Time) {
		return false
	}
	if !s.Server.LastCall.Equal(other.Server.LastCall) {
		return s.Server.LastCall.After(other.Server.LastCall)
	}
	// Neither replica has been called. The newer one is the one that a rollout will keep.
	return s.Server.Started.After(other.Server.Started)
}
