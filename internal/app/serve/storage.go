package serve

import (
	"context"
	"errors"

	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/template"
)

// Raising either format needs a migration here. The fixtures in testdata/released
// fail to load without one.
var (
	templatesSchema = state.Schema{Name: state.TemplatesName, Format: template.Format}
	removalsSchema  = state.Schema{Name: state.RemovalsName, Format: policy.Format}
)

func newTemplateStorage(client kubernetes.Interface, namespace string) *state.Document[template.Records] {
	return state.NewDocument[template.Records](client, namespace, templatesSchema)
}

// removalStorage treats a document that was never saved as an empty one.
type removalStorage struct {
	*state.Document[policy.Removals]
}

func newRemovalStorage(client kubernetes.Interface, namespace string) removalStorage {
	return removalStorage{state.NewDocument[policy.Removals](client, namespace, removalsSchema)}
}

func (s removalStorage) Load(ctx context.Context) (policy.Removals, error) {
	removals, err := s.Document.Load(ctx)
	if errors.Is(err, state.ErrAbsent) {
		return nil, nil
	}
	return removals, err
}
