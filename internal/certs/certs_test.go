package certs_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/nodeweir/nodeweir/internal/certs"
)

const day = 24 * time.Hour

func open(t *testing.T, dir string, hosts ...string) *certs.Store {
	t.Helper()
	store, err := certs.Open(certs.Config{Dir: dir, Hosts: append(hosts, "localhost"), Client: true})
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// autoscaler reads the directory once, as the real one does.
func autoscaler(t *testing.T, dir string) *tls.Config {
	t.Helper()
	roots, err := certutil.NewPool(filepath.Join(dir, certs.RootCert))
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, certs.ClientCert), filepath.Join(dir, certs.ClientKey))
	if err != nil {
		t.Fatal(err)
	}
	return &tls.Config{RootCAs: roots, ServerName: "localhost", Certificates: []tls.Certificate{pair}}
}

func handshake(server, client *tls.Config) error {
	serverSide, clientSide := net.Pipe()
	defer serverSide.Close()
	go func() {
		defer clientSide.Close()
		_, _ = io.Copy(io.Discard, tls.Client(clientSide, client))
	}()
	// An alert would otherwise wait for a reader while the server is writing.
	_ = serverSide.SetDeadline(time.Now().Add(time.Minute))
	return tls.Server(serverSide, server).Handshake()
}

func read(t *testing.T, dir, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func write(t *testing.T, dir, name string, data []byte) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func copyFiles(t *testing.T, from, to string, names ...string) {
	t.Helper()
	for _, name := range names {
		write(t, to, name, read(t, from, name))
	}
}

func TestMadeOnceAndReused(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "yet")
	open(t, dir)
	client, first := autoscaler(t, dir), read(t, dir, certs.ServerCert)

	if err := handshake(open(t, dir).MutualTLS(), client); err != nil {
		t.Errorf("after a restart: %v", err)
	}
	if !bytes.Equal(first, read(t, dir, certs.ServerCert)) {
		t.Error("a restart replaced a good certificate")
	}
	for name, want := range map[string]os.FileMode{"ca.key": 0o600, "tls.key": 0o600, certs.ClientKey: 0o640, certs.RootCert: 0o644} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode() != want {
			t.Errorf("%s: got %v, %v; want mode %v", name, info, err, want)
		}
	}
}

func TestMutualTLSAcceptsOnlyItsOwnClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, otherDir := t.TempDir(), t.TempDir()
		store := open(t, dir)
		open(t, otherDir)
		servers, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
		if err != nil {
			t.Fatal(err)
		}
		for name, presented := range map[string][]tls.Certificate{
			"no certificate": nil,
			"another root's": autoscaler(t, otherDir).Certificates,
			"the server's":   {servers},
		} {
			client := autoscaler(t, dir)
			client.Certificates = presented
			if handshake(store.MutualTLS(), client) == nil {
				t.Errorf("%s was admitted", name)
			}
			if err := handshake(store.ServerTLS(), client); err != nil {
				t.Errorf("%s, where none is asked for: %v", name, err)
			}
		}
	})
}

func TestAnAutoscalerThatNeverRestartsKeepsConnecting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		store := open(t, dir)
		server, client := store.MutualTLS(), autoscaler(t, dir)
		renewals := 0
		for month := range 36 {
			time.Sleep(29 * day)
			if err := handshake(server, client); err != nil {
				t.Fatalf("month %d: %v", month, err)
			}
			if changed, err := store.Refresh(); err != nil {
				t.Fatal(err)
			} else if changed {
				renewals++
			}
		}
		if renewals != 12 {
			t.Errorf("got %d renewals in three years, want 12", renewals)
		}
		time.Sleep(91 * day)
		if handshake(server, client) == nil {
			t.Error("the certificate never expires, so this test shows nothing")
		}
	})
}

func TestOwnCertificatesAreReissuedUnderTheSameRoot(t *testing.T) {
	dir := t.TempDir()
	open(t, dir)
	client := autoscaler(t, dir)
	write(t, dir, "tls.key", []byte("half a k"))
	if err := handshake(open(t, dir).MutualTLS(), client); err != nil {
		t.Errorf("after damage: %v", err)
	}
	store := open(t, dir, "nodeweir.kube-system.svc", "::1")
	for _, client.ServerName = range []string{"nodeweir.kube-system.svc", "::1"} {
		if err := handshake(store.MutualTLS(), client); err != nil {
			t.Errorf("as %s: %v", client.ServerName, err)
		}
	}
}

func TestADamagedRootIsNotReplaced(t *testing.T) {
	dir := t.TempDir()
	open(t, dir)
	root := read(t, dir, certs.RootCert)
	write(t, dir, "ca.key", nil)
	if _, err := certs.Open(certs.Config{Dir: dir}); err == nil || !strings.Contains(err.Error(), "empty the directory") {
		t.Errorf("got %v", err)
	}
	if !bytes.Equal(root, read(t, dir, certs.RootCert)) {
		t.Error("the root that the autoscaler trusts was replaced")
	}
}

func TestSuppliedCertificatesAreFollowedAndNeverWritten(t *testing.T) {
	issuer, dir := t.TempDir(), t.TempDir()
	open(t, issuer)
	copyFiles(t, issuer, dir, "ca.crt", "tls.crt", "tls.key")
	store, client := open(t, dir), autoscaler(t, issuer)

	open(t, issuer, "renewed")
	copyFiles(t, issuer, dir, "tls.crt")
	if _, err := store.Refresh(); err == nil {
		t.Error("a certificate without its key was taken")
	}
	if err := handshake(store.MutualTLS(), client); err != nil {
		t.Errorf("halfway through a renewal: %v", err)
	}

	copyFiles(t, issuer, dir, "tls.key")
	if changed, err := store.Refresh(); !changed || err != nil {
		t.Fatalf("got %v, %v", changed, err)
	}
	client.ServerName = "renewed"
	if err := handshake(store.MutualTLS(), client); err != nil {
		t.Errorf("after a renewal: %v", err)
	}
	if files, _ := os.ReadDir(dir); len(files) != 3 {
		t.Errorf("the directory now holds %v", files)
	}
}

func TestSuppliedCertificatesThatTheAutoscalerWouldRefuse(t *testing.T) {
	issuer, other := t.TempDir(), t.TempDir()
	open(t, issuer)
	open(t, other)
	for want, c := range map[string]struct{ rootFrom, host string }{
		"ca.crt: no such file":           {"", "localhost"},
		"does not verify against ca.crt": {other, "localhost"},
		"not nodeweir.svc":               {issuer, "nodeweir.svc"},
	} {
		dir := t.TempDir()
		copyFiles(t, issuer, dir, "tls.crt", "tls.key")
		if c.rootFrom != "" {
			copyFiles(t, c.rootFrom, dir, "ca.crt")
		}
		if _, err := certs.Open(certs.Config{Dir: dir, Hosts: []string{c.host}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
