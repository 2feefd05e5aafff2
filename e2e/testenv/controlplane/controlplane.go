// Package controlplane runs a real Kubernetes control plane inside the calling
// process: etcd, kube-apiserver with RBAC and, on request, the scheduler and
// some controllers. It listens on loopback only, and several can run at once.
//
// There is no node lifecycle controller and no garbage collector, so a Node is
// as ready as its creator says, and deleting an owner leaves its dependents. The
// API server serves no OpenAPI documents.
package controlplane

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// ControlPlane is a running control plane.
type ControlPlane struct {
	// Config, Client and the file at Kubeconfig have every right and no rate limit.
	Config     *rest.Config
	Client     kubernetes.Interface
	Kubeconfig string

	dir                 string
	etcd                *embed.Etcd
	servers, components running
	rolesMu             sync.Mutex
}

// running holds the functions that stop what was started.
type running []func()

func (r *running) stop() {
	for _, stop := range slices.Backward(*r) {
		stop()
	}
	*r = nil
}

// Start returns once the API server is ready and the components are running.
// They run until Close, whatever becomes of ctx.
func Start(ctx context.Context, components ...Component) (*ControlPlane, error) {
	silence()
	dir, err := os.MkdirTemp("", "controlplane")
	if err != nil {
		return nil, err
	}
	plane := &ControlPlane{dir: dir}
	if err := plane.start(ctx, components); err != nil {
		plane.Close()
		return nil, err
	}
	return plane, nil
}

// ForTest starts a control plane that lasts as long as the test.
func ForTest(tb testing.TB, components ...Component) *ControlPlane {
	tb.Helper()
	plane, err := Start(tb.Context(), components...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(plane.Close)
	return plane
}

func (p *ControlPlane) start(ctx context.Context, components []Component) error {
	etcd, err := p.startEtcd(ctx)
	if err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	if err := p.startAPIServer(ctx, etcd); err != nil {
		return fmt.Errorf("starting kube-apiserver: %w", err)
	}
	if p.Kubeconfig, err = p.WriteKubeconfig(p.Config); err != nil {
		return err
	}
	return p.Run(ctx, components...)
}

// Close stops everything and removes its files.
func (p *ControlPlane) Close() {
	p.components.stop()
	p.servers.stop()
	_ = os.RemoveAll(p.dir) // Nothing depends on a temporary directory being gone.
}
