package status

import (
	"context"
	"reflect"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/state"
)

// heartbeat is how often an unchanged status is written, to show that its
// nodeweir still runs.
const heartbeat = time.Minute

// Publisher writes one replica's status. It is not safe for concurrent use.
type Publisher struct {
	document *state.Document[Status]
	last     Status
}

// NewPublisher returns the publisher for a namespace.
func NewPublisher(client kubernetes.Interface, namespace string) *Publisher {
	return &Publisher{document: document(client, namespace)}
}

// Publish writes s, which must have a Server, if it is news. Of several
// replicas, the one that the autoscaler called last is heard.
func (p *Publisher) Publish(ctx context.Context, s Status) error {
	if !s.newsAfter(p.last) {
		return nil
	}
	// If the stored one cannot be read, Save mends it or reports the same cause.
	if stored, err := p.document.Load(ctx); err != nil || !stored.outranks(s) {
		if err := p.document.Save(ctx, s.withSafeMessages()); err != nil {
			return err
		}
	}
	p.last = s
	return nil
}

func (s Status) newsAfter(last Status) bool {
	if s.Time.Sub(last.Time) >= heartbeat {
		return true
	}
	// Calls come every few seconds. Only the first after a silence is news: it
	// may mean that this replica has taken over.
	server := *s.Server
	if server.LastCall.Sub(last.Server.LastCall) < 2*heartbeat {
		server.LastCall = last.Server.LastCall
	}
	s.Time, s.Server = last.Time, &server
	return !reflect.DeepEqual(s, last)
}

func (s Status) outranks(other Status) bool {
	if s.Server == nil || s.Server.Replica == other.Server.Replica || s.Stale(other.Time) {
		return false
	}
	if !s.Server.LastCall.Equal(other.Server.LastCall) {
		return s.Server.LastCall.After(other.Server.LastCall)
	}
	// Neither has been called. The newer is the one that a rollout will keep.
	return s.Server.Started.After(other.Server.Started)
}
