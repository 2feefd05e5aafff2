package controlplane

import (
	"flag"
	"io"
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

// silence turns off Kubernetes' own logging, except for fatal errors, unless KUBERNETES_LOGS is
// set.
var silence = sync.OnceFunc(func() {
	if os.Getenv("KUBERNETES_LOGS") == "" {
		flags := flag.NewFlagSet("klog", flag.PanicOnError)
		klog.InitFlags(flags)
		_ = flags.Parse([]string{"-logtostderr=false", "-stderrthreshold=FATAL"}) // It panics instead.
		klog.SetOutput(io.Discard)
		etcdClientLogger = zap.NewNop()
	}
})
