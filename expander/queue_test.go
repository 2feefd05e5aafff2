package expander

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/nodeweir/nodeweir/expander/guard"
	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

// serveInMemory has no socket, so that it can run in virtual time.
func serveInMemory(t *testing.T, g Guard) *grpc.ClientConn {
	t.Helper()
	listener, server := bufconn.Listen(1<<20), grpc.NewServer(ServerOptions()...)
	NewServer(g, slog.New(slog.DiscardHandler)).Register(server)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	connection, err := grpc.NewClient("passthrough:memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

func ask(t *testing.T, connection *grpc.ClientConn) error {
	_, err := grpcplugin.NewExpanderClient(connection).BestOptions(t.Context(), &grpcplugin.BestOptionsRequest{})
	return err
}

// slowGuard takes a tenth of a second over each request.
type slowGuard struct{}

func (slowGuard) Review(context.Context, guard.Request) []string {
	time.Sleep(100 * time.Millisecond)
	return nil
}

func TestCallsAreQueuedAndTheRestAreRejected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = maxCalls + 3
		connection, began, outcomes := serveInMemory(t, slowGuard{}), time.Now(), make(chan codes.Code)
		for range calls {
			go func() { outcomes <- status.Code(ask(t, connection)) }()
		}
		counts := map[codes.Code]int{}
		for range calls {
			counts[<-outcomes]++
		}
		if counts[codes.OK] != maxCalls || counts[codes.ResourceExhausted] != calls-maxCalls {
			t.Errorf("got %v", counts)
		}
		if took := time.Since(began); took != maxCalls*100*time.Millisecond {
			t.Errorf("they took %s, so they did not run one after another", took)
		}
	})
}

func TestStalledCallsTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		connection, began := serveInMemory(t, slowGuard{}), time.Now()
		for range maxCalls - 1 {
			// It has no deadline, and never sends its request.
			if _, err := connection.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, grpcplugin.Expander_BestOptions_FullMethodName); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(time.Second)
		if err := ask(t, connection); err != nil || time.Since(began) > callTimeout+time.Second {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}
