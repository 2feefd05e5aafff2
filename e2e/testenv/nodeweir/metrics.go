package nodeweir

import (
	"context"
	"net/http"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics are one scrape, by name.
type Metrics map[string]*dto.MetricFamily

// Scrape reads the metrics of the nodeweir with this HTTP address.
func Scrape(ctx context.Context, address string) (Metrics, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(response.Body)
}

// Sum adds up the series of a counter or gauge that have all the label values.
func (m Metrics) Sum(name string, labelValues ...string) float64 {
	var sum float64
	for _, series := range m[name].GetMetric() {
		lacks := func(value string) bool {
			return !slices.ContainsFunc(series.GetLabel(), func(label *dto.LabelPair) bool { return label.GetValue() == value })
		}
		if !slices.ContainsFunc(labelValues, lacks) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
		}
	}
	return sum
}

// Metric is the Sum of a fresh scrape.
func (s *Server) Metric(ctx context.Context, name string, labelValues ...string) (float64, error) {
	metrics, err := Scrape(ctx, s.http)
	return metrics.Sum(name, labelValues...), err
}
