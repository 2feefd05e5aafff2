package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	day            = 24 * time.Hour
	rootLifetime   = 20 * 365 * day
	serverLifetime = 90 * day
	renewBefore    = 30 * day
	// backdate allows for a peer whose clock runs behind.
	backdate = time.Hour
)

func (s *Store) createRoot() error {
	if err := os.MkdirAll(s.config.Dir, 0o750); err != nil {
		return err
	}
	return s.issue(RootCert, rootKey, 0o600, nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "nodeweir root"},
		NotAfter:              time.Now().Add(rootLifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	})
}

// renew issues whichever certificate is missing, damaged, about to expire or for other hosts.
func (s *Store) renew() error {
	root, err := tls.LoadX509KeyPair(s.path(RootCert), s.path(rootKey))
	if err == nil && time.Now().After(root.Leaf.NotAfter) {
		err = errors.New("expired")
	}
	if err != nil {
		return fmt.Errorf("%s and %s: %w; to make new certificates, empty the directory and restart the autoscaler too", RootCert, rootKey, err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(root.Leaf)

	server, err := s.loadAndVerify(ServerCert, serverKey, roots, x509.ExtKeyUsageServerAuth, s.config.Hosts)
	if err != nil || time.Until(server.Leaf.NotAfter) < renewBefore {
		if err := s.issue(ServerCert, serverKey, 0o600, &root, serverTemplate(s.config.Hosts)); err != nil {
			return err
		}
	}
	if !s.config.Client {
		return nil
	}
	if _, err := s.loadAndVerify(ClientCert, ClientKey, roots, x509.ExtKeyUsageClientAuth, nil); err == nil {
		return nil
	}
	// The autoscaler may run as another user of the same group.
	return s.issue(ClientCert, ClientKey, 0o640, &root, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "cluster-autoscaler"},
		NotAfter:    root.Leaf.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

func serverTemplate(hosts []string) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "nodeweir"},
		NotAfter:    time.Now().Add(serverLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

// issue writes a new key and its certificate, which is self-signed if there is
// no issuer. The key goes first, so a root certificate is never without it.
func (s *Store) issue(certFile, keyFile string, keyMode fs.FileMode, issuer *tls.Certificate, template *x509.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-backdate)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return fmt.Errorf("sign %s: %w", certFile, err)
	}
	certPEM, err := certutil.EncodeCertificates(&x509.Certificate{Raw: der})
	if err != nil {
		return err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return err
	}
	if err := writeAtomically(s.path(keyFile), keyPEM, keyMode); err != nil {
		return err
	}
	return writeAtomically(s.path(certFile), certPEM, 0o644)
}

// writeAtomically replaces a file in one step, so that no reader sees part of it.
func writeAtomically(path string, data []byte, mode fs.FileMode) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}
