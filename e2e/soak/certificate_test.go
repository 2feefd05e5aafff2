package soak

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/nodeweir/nodeweir/internal/certs"
)

// expireCertificate replaces the server's certificate with an expired copy.
func (r *run) expireCertificate(*mathrand.Rand) func() {
	if err := r.backdateCertificate(); err != nil {
		r.fail(err)
	}
	return nil
}

func (r *run) backdateCertificate() error {
	root, rootErr := tls.LoadX509KeyPair(r.tlsFile(certs.RootCert), r.tlsFile("ca.key"))
	chain, chainErr := certutil.CertsFromFile(r.tlsFile(certs.ServerCert))
	if err := errors.Join(rootErr, chainErr); err != nil {
		return err
	}
	server := chain[0]
	server.NotAfter = time.Now().Add(-time.Minute)
	der, err := x509.CreateCertificate(rand.Reader, server, root.Leaf, server.PublicKey, root.PrivateKey)
	if err != nil {
		return err
	}
	encoded, err := certutil.EncodeCertificates(&x509.Certificate{Raw: der})
	if err != nil {
		return err
	}
	draft := r.tlsFile("expired.crt")
	return errors.Join(os.WriteFile(draft, encoded, 0o600), os.Rename(draft, r.tlsFile(certs.ServerCert)))
}

func (r *run) checkCertificate() error {
	chain, err := certutil.CertsFromFile(r.tlsFile(certs.ServerCert))
	if err == nil && time.Now().After(chain[0].NotAfter) {
		return errors.New("it has expired")
	}
	return err
}

func (r *run) tlsFile(name string) string {
	return filepath.Join(filepath.Dir(r.Nodeweir.ExpanderCert()), name)
}
