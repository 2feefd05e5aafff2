package serve

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

func TestAReadOnlyCloudSendsNoWrite(t *testing.T) {
	var requests atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusBadRequest)
	}))
	defer api.Close()
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_PROFILE": "", "AWS_CONFIG_FILE": "/dev/null", "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
	} {
		t.Setenv(name, value)
	}
	entries := []config.Cloud{&aws.Config{Region: "us-east-1", Endpoint: api.URL, Names: []string{"a"}}}

	for _, mode := range []access{readOnly, readWrite} {
		clouds, err := openClouds(t.Context(), entries, mode, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		c, g := clouds[0], cloud.Group{ID: "a", Name: "a", Max: 5, Target: 2}
		for _, err := range []error{c.Increase(t.Context(), g, 1), c.Cancel(t.Context(), g, 1, nil), c.Delete(t.Context(), g, []string{"aws:///us-east-1a/i-1"}, nil)} {
			if errors.Is(err, errReadOnly) != (mode == readOnly) {
				t.Errorf("read-only %v: got %v", mode, err)
			}
		}
		if sent := requests.Load() > 0; sent == (mode == readOnly) {
			t.Errorf("read-only %v: sent %d requests", mode, requests.Load())
		}
	}
}
