package autoscaler

import (
	"context"
	"errors"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// cloudConfig is the autoscaler's --cloud-config for a provider on a Unix socket, where there is no TLS.
type cloudConfig struct {
	Address string          `json:"address"`
	Timeout metav1.Duration `json:"grpc_timeout"`
}

func readCloudConfig(path string) (cloudConfig, error) {
	file := cloudConfig{Timeout: metav1.Duration{Duration: 5 * time.Second}} // The autoscaler's default.
	content, err := os.ReadFile(path)
	if err == nil {
		err = yaml.Unmarshal(content, &file)
	}
	return file, err
}

func (c cloudConfig) write(path string) error {
	content, err := yaml.Marshal(c)
	return errors.Join(err, os.WriteFile(path, content, 0o600))
}

func (c cloudConfig) dial(options ...grpc.DialOption) (*grpc.ClientConn, error) {
	// However long nodeweir was down, it is found again as soon as it is back.
	const retry = 100 * time.Millisecond
	connectParams := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: retry, MaxDelay: retry}, MinConnectTimeout: time.Minute}
	options = append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithConnectParams(connectParams))
	return grpc.NewClient(c.Address, options...)
}

// withTimeout gives each call the deadline that the released autoscaler would.
func (c cloudConfig) withTimeout(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout.Duration)
	defer cancel()
	return invoke(ctx, method, request, reply, conn, options...)
}
