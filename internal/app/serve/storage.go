package serve

import (
	"context"
	"errors"

	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/provider/demand"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/price"
	"github.com/nodeweir/nodeweir/provider/template"
)

// Raising any format needs a migration here. The fixtures in testdata/released
// fail to load without one.
var (
	templatesSchema = state.Schema{Name: state.TemplatesName, Format: template.Format}
	removalsSchema  = state.Schema{Name: state.RemovalsName, Format: policy.Format}
	demandSchema    = state.Schema{Name: state.DemandName, Format: demand.Format}
)

func newTemplateStorage(client kubernetes.Interface, namespace string) *state.Document[template.Records] {
	return state.NewDocument[template.Records](client, namespace, templatesSchema)
}

// Prices count as derived, because they can be fetched again.
func newPriceStorage(client kubernetes.Interface, namespace string) price.Storage {
	return state.NewDocument[[]price.Record](client, namespace, state.Schema{Name: state.PricesName, Format: price.Format, Derived: true})
}

func newRemovalStorage(client kubernetes.Interface, namespace string) emptyIfAbsent[policy.Removals] {
	return emptyIfAbsent[policy.Removals]{state.NewDocument[policy.Removals](client, namespace, removalsSchema)}
}

func newDemandStorage(client kubernetes.Interface, namespace string) emptyIfAbsent[demand.Raises] {
	return emptyIfAbsent[demand.Raises]{state.NewDocument[demand.Raises](client, namespace, demandSchema)}
}

// emptyIfAbsent treats a document that was never saved as an empty one.
type emptyIfAbsent[T any] struct {
	*state.Document[T]
}

func (s emptyIfAbsent[T]) Load(ctx context.Context) (T, error) {
	value, err := s.Document.Load(ctx)
	if errors.Is(err, state.ErrAbsent) {
		return value, nil
	}
	return value, err
}
