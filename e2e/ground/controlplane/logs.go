package controlplane

import (
	"log/slog"
	"os"
	"sync"
	_ "unsafe" // For go:linkname.

	"go.uber.org/zap"
	"k8s.io/klog/v2"
)

// etcdClientLogger warns on stderr of every request that a client cancels, and
// the API server offers no way to configure it.
//
//go:linkname etcdClientLogger k8s.io/apiserver/pkg/storage/storagebackend/factory.etcd3ClientLogger
var etcdClientLogger *zap.Logger

// silence turns off Kubernetes' own logging, unless KUBERNETES_LOGS is set.
var silence = sync.OnceFunc(func() {
	if os.Getenv("KUBERNETES_LOGS") == "" {
		klog.SetSlogLogger(slog.New(slog.DiscardHandler))
		etcdClientLogger = zap.NewNop()
	}
})
