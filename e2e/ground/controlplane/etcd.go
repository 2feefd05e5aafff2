package controlplane

import (
	"context"
	"net/url"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

// startEtcd serves on a Unix socket, so that control planes never compete for a port.
func (p *ControlPlane) startEtcd(ctx context.Context) (endpoint string, err error) {
	socket := url.URL{Scheme: "unix", Path: filepath.Join(p.dir, "etcd.sock")}

	config := embed.NewConfig()
	config.Dir = filepath.Join(p.dir, "etcd")
	config.ListenClientUrls = []url.URL{socket}
	config.AdvertiseClientUrls = []url.URL{socket}
	config.ListenPeerUrls = nil
	config.EnableGRPCGateway = false
	config.UnsafeNoFsync = true
	// A lone member still waits out one election timeout before it leads.
	config.TickMs, config.ElectionMs = 40, 200
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())

	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return "", err
	}
	p.stops = append(p.stops, etcd.Close)
	select {
	case <-etcd.Server.ReadyNotify():
		return socket.String(), nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
