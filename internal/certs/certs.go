// Package certs keeps the certificates of nodeweir's gRPC listeners in one
// directory.
//
// The autoscaler reads its trust root and client certificate once, at start, so
// those are long-lived and never replaced. Only the server's certificate is
// renewed. Certificates that come without the root's key are managed by something
// else, such as cert-manager, and are only read.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// The files in the directory. The first three are named as in a TLS Secret.
const (
	RootCert   = "ca.crt"
	ServerCert = "tls.crt"
	serverKey  = "tls.key"
	rootKey    = "ca.key"
	ClientCert = "client.crt"
	ClientKey  = "client.key"
)

// Config says where the certificates are and what they are for.
type Config struct {
	Dir string
	// Hosts are the names or addresses that the autoscaler will dial.
	Hosts []string
	// Client asks for a client certificate too, for the autoscaler to present.
	Client bool
}

// Store holds the last good certificates. Its TLS configs follow each Refresh.
type Store struct {
	config  Config
	current atomic.Pointer[identity]
}

type identity struct {
	server tls.Certificate
	roots  *x509.CertPool
}

// Open loads the directory's certificates, and makes them if it has none.
func Open(config Config) (*Store, error) {
	s := &Store{config: config}
	if !s.has(RootCert) && !s.has(ServerCert) && !s.has(serverKey) {
		if err := s.createRoot(); err != nil {
			return nil, fmt.Errorf("make certificates in %s: %w", config.Dir, err)
		}
	}
	if _, err := s.Refresh(); err != nil {
		return nil, err
	}
	return s, nil
}

// Refresh renews what is due and reads the directory again. It reports whether
// the server's certificate changed. After an error the last good one stays.
func (s *Store) Refresh() (changed bool, err error) {
	if !s.ExternallyManaged() {
		if err := s.renew(); err != nil {
			return false, fmt.Errorf("renew certificates in %s: %w", s.config.Dir, err)
		}
	}
	next, err := s.load()
	if err != nil {
		return false, fmt.Errorf("load certificates from %s: %w", s.config.Dir, err)
	}
	last := s.current.Swap(next)
	return last == nil || !last.server.Leaf.Equal(next.server.Leaf), nil
}

// ExternallyManaged reports whether something other than nodeweir manages the certificates.
func (s *Store) ExternallyManaged() bool { return !s.has(rootKey) }

// Expiry is when the certificate being served expires.
func (s *Store) Expiry() time.Time { return s.current.Load().server.Leaf.NotAfter }

// ServerTLS serves any client.
func (s *Store) ServerTLS() *tls.Config { return s.tlsConfig(tls.NoClientCert) }

// MutualTLS serves only clients with a certificate from the directory's root.
func (s *Store) MutualTLS() *tls.Config { return s.tlsConfig(tls.RequireAndVerifyClientCert) }

func (s *Store) tlsConfig(clientAuth tls.ClientAuthType) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			current := s.current.Load()
			return &tls.Config{
				MinVersion:   tls.VersionTLS13,
				Certificates: []tls.Certificate{current.server},
				ClientAuth:   clientAuth,
				ClientCAs:    current.roots,
			}, nil
		},
	}
}

// load verifies the certificate as the autoscaler will. An autoscaler that rejects the
// certificate carries on without the expander, which is easy to miss. See
// BestOptions in its expander/grpcplugin/grpc_client.go.
func (s *Store) load() (*identity, error) {
	roots, err := certutil.NewPool(s.path(RootCert))
	if err != nil {
		return nil, err
	}
	server, err := s.loadAndVerify(ServerCert, serverKey, roots, x509.ExtKeyUsageServerAuth, s.config.Hosts)
	if err != nil {
		return nil, err
	}
	return &identity{server: server, roots: roots}, nil
}

func (s *Store) loadAndVerify(certFile, keyFile string, roots *x509.CertPool, usage x509.ExtKeyUsage, hosts []string) (tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(s.path(certFile), s.path(keyFile))
	if err != nil {
		return pair, fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
	}
	// The file may hold the intermediates after the leaf.
	chain, err := certutil.NewPool(s.path(certFile))
	if err != nil {
		return pair, err
	}
	if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: chain, KeyUsages: []x509.ExtKeyUsage{usage}}); err != nil {
		return pair, fmt.Errorf("%s does not verify against %s: %w", certFile, RootCert, err)
	}
	for _, host := range hosts {
		if err := pair.Leaf.VerifyHostname(host); err != nil {
			return pair, fmt.Errorf("%s does not name the host that the autoscaler dials (set by --tls-host over TCP): %w", certFile, err)
		}
	}
	return pair, nil
}

func (s *Store) path(name string) string { return filepath.Join(s.config.Dir, name) }

func (s *Store) has(name string) bool {
	_, err := os.Stat(s.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}
