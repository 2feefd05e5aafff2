package controlplane

import (
	"context"
	"net/url"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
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

	if p.etcd, err = embed.StartEtcd(config); err != nil {
		return "", err
	}
	p.servers = append(p.servers, p.etcd.Close)
	select {
	case <-p.etcd.Server.ReadyNotify():
		return socket.String(), nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// CreateNodeAt creates a Node with the given creation time. The API server always sets that time
// itself, so it only validates the Node, which is then written straight to etcd.
func (p *ControlPlane) CreateNodeAt(ctx context.Context, node *corev1.Node, created time.Time) error {
	validated, err := p.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return err
	}
	validated.CreationTimestamp = metav1.NewTime(created)
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
	stored, err := runtime.Encode(encoder, validated)
	if err != nil {
		return err
	}
	_, err = p.etcd.Server.Put(ctx, &etcdserverpb.PutRequest{Key: []byte("/registry/minions/" + validated.Name), Value: stored})
	return err
}
