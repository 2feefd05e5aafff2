package certs

import (
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

// CloudConfig is the file for the autoscaler's --cloud-config.
const CloudConfig = "cloud-config.yaml"

type cloudConfig struct {
	Address string `json:"address"`
	Timeout string `json:"grpc_timeout"`
	// With no Cert, the autoscaler dials without TLS. See
	// newExternalGrpcCloudProviderClient in its cloudprovider/externalgrpc.
	Cert   string `json:"cert,omitempty"`
	Key    string `json:"key,omitempty"`
	CACert string `json:"cacert,omitempty"`
}

// WriteCloudConfig writes the file that points the autoscaler to the provider at address.
func (s *Store) WriteCloudConfig(address string) error {
	// A write to the cloud may take longer than the autoscaler's default timeout of 5 s. Reads never wait.
	config := cloudConfig{Address: address, Timeout: "30s"}
	if s.config.Client {
		dir, err := filepath.Abs(s.config.Dir)
		if err != nil {
			return err
		}
		config.Cert = filepath.Join(dir, ClientCert)
		config.Key = filepath.Join(dir, ClientKey)
		config.CACert = filepath.Join(dir, RootCert)
	}
	data, err := yaml.Marshal(config)
	if err != nil {
		return err
	}
	return writeAtomically(s.path(CloudConfig), data, 0o644)
}

// RemoveCloudConfig removes the file, whose presence means that the provider is ready. If the
// certificates are externally managed, the file may be too, so it is left in place.
func (s *Store) RemoveCloudConfig() error {
	if s.ExternallyManaged() || !s.has(CloudConfig) {
		return nil
	}
	return os.Remove(s.path(CloudConfig))
}
