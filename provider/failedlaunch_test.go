package provider_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

func TestASoldOutPoolLooksFullAndLaterFails(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 1, config.Pool{Min: new(2)})
		f.cloud.Edit("a", func(g *cloudtest.Group) { g.DirectLaunchZones, g.Stock = []string{"zone"}, map[string]int{"zone": 0} })
		f.start()
		wantBounds := func(minimum, maximum int32) {
			f.Helper()
			if g := f.groupFor(node("a/1")); g.GetMinSize() != minimum || g.GetMaxSize() != maximum || f.target("a") != 1 {
				f.Fatalf("the pool is %v with target %d, want %d..%d with 1", g, f.target("a"), minimum, maximum)
			}
		}
		for range 4 {
			f.increase("a", 1)
			wantBounds(1, 1)
			time.Sleep(15 * time.Second)
			wantBounds(2, 100)
		}
		if got := code(f.server.NodeGroupIncreaseSize(f.Context(), &externalgrpc.NodeGroupIncreaseSizeRequest{Id: "a", Delta: 1})); got != codes.ResourceExhausted {
			f.Fatalf("after a minute the increase got %v", got)
		}

		f.cloud.Edit("a", func(g *cloudtest.Group) { g.Stock = nil })
		if f.increase("a", 1); f.target("a") != 2 {
			f.Errorf("the target is %d once there is capacity", f.target("a"))
		}
	})
}
