package report

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
)

var overwritableErrors = []error{state.ErrAbsent, state.ErrDamaged, state.ErrNewerFormat, state.ErrMigration}

// Publisher writes one replica's status. It is not safe for concurrent use.
type Publisher struct {
	document *state.Document[status.Status]
	last     status.Status
	// written is this replica's own savings as of its last write, and inherited is what others have saved.
	written, inherited status.Saved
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
	// A stored status that is absent or cannot be decoded is overwritten. After any other error it is left
	// alone, because it may have savings that must be carried over.
	stored, err := p.document.Load(ctx)
	if err != nil && !slices.ContainsFunc(overwritableErrors, func(kind error) bool { return errors.Is(err, kind) }) {
		return err
	}
	if err != nil || !takesPrecedence(stored, s) {
		if err == nil && stored.Server != nil && (stored.Server.Replica != s.Server.Replica || !stored.Server.Started.Equal(s.Server.Started)) {
			p.inherited = stored.Saved.Plus(-1, p.written)
		}
		total := withSafeMessages(s)
		total.Saved = p.inherited.Plus(1, s.Saved)
		if err := p.document.Save(ctx, total); err != nil {
			return err
		}
		p.written = s.Saved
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

// takesPrecedence reports whether stored is another replica's status that own must not overwrite.
func takesPrecedence(stored, own status.Status) bool {
	if stored.Server == nil || stored.Server.Replica == own.Server.Replica || stored.Stale(own.Time) {
		return false
	}
	if !stored.Server.LastCall.Equal(own.Server.LastCall) {
		return stored.Server.LastCall.After(own.Server.LastCall)
	}
	// Neither replica has been called. A rollout keeps the newer one, but only once that is ready.
	if stored.Server.Ready != own.Server.Ready {
		return stored.Server.Ready
	}
	return stored.Server.Started.After(own.Server.Started)
}
