package cli_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

const controls = "\u202e\u009b\x1b"

func wantSafe(t *testing.T, what, text string) {
	t.Helper()
	if !strings.Contains(text, `u202e`) || strings.ContainsAny(text, controls) || len(text) > 1<<15 {
		t.Errorf("%s has %d bytes: %+.400q", what, len(text), text)
	}
}

func TestValidateEscapesAndCutsWhatItQuotes(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	text := `\u202e\u009b\e` + strings.Repeat("x", 100_000)
	s.write("bad.yaml", "apiVersion: nodeweir/v1\npools: [{match: a, schedules: [{start: \""+text+" * * * *\", duration: 1h, min: 1}]}]")
	wantSafe(t, "the error", s.run("validate", "bad.yaml", "--nodes=0:1:a").Stderr)
}

func TestNamesAreEscapedAndCutWhereverTheyGo(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	// AWS speaks XML, which has no ESC.
	s.cloud.AddGroup(sim.Spec{Name: "web\u202e\u009b", Max: 3})
	s.start()
	s.awaitPools(`web\u202e\u009b 0 3`)
	wantSafe(t, "the JSON", s.succeeds("pools", "-n", s.namespace, "-o", "json"))

	id := controls + strings.Repeat("x", 3<<20)
	_, err := s.provider().NodeGroupIncreaseSize(t.Context(), &externalgrpc.NodeGroupIncreaseSizeRequest{Id: id, Delta: 1})
	if wantSafe(t, "the provider's error", grpcstatus.Convert(err).Message()); grpcstatus.Code(err) != codes.NotFound {
		t.Errorf("got %s", grpcstatus.Code(err))
	}
	_, err = s.expander().BestOptions(t.Context(), &grpcplugin.BestOptionsRequest{Options: []*grpcplugin.Option{{NodeGroupId: id, NodeCount: -1}}})
	wantSafe(t, "the expander's error", grpcstatus.Convert(err).Message())

	s.configure(`guard: {mode: "\u202e` + strings.Repeat("x", 100_000) + `"}`)
	s.awaitPools("the last good config stays in force")
	wantSafe(t, "the status", require.Value(report.Load(t.Context(), plane.Client, s.namespace))(t).Faults.String())
	wantSafe(t, "the log", s.log())
}
