package serve

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAddresses(t *testing.T) {
	for text, wantHost := range map[string]string{
		"unix:///run/p.sock": "localhost",
		":8087":              "localhost",
		"[::]:8087":          "localhost",
		"127.0.0.1:0":        "127.0.0.1",
		"nodeweir.svc:8087":  "nodeweir.svc",
	} {
		var a Address
		if err := a.Set(" " + text); err != nil || a.String() != text || !slices.Equal(a.dialHosts(nil), []string{wantHost}) {
			t.Errorf("%s: got %s, dialled as %v, %v", text, &a, a.dialHosts(nil), err)
		}
	}
	for _, text := range []string{"", "8087", "/run/p.sock", "unix://p.sock", "unix:p.sock", "https://a:1", "a:65536", "unix:///" + strings.Repeat("a", maxSocketPath)} {
		if err := new(Address).Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestOnlyADeadSocketIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	address := Socket(path)
	first, err := address.listen(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o660 {
		t.Errorf("got %v, %v; want mode 0660", info, err)
	}
	if _, err := address.listen(t.Context()); err == nil || !strings.Contains(err.Error(), "already being served") {
		t.Errorf("over a live socket: got %v", err)
	}

	first.(*net.UnixListener).SetUnlinkOnClose(false)
	first.Close()
	second, err := address.listen(t.Context())
	if err != nil {
		t.Fatalf("after a crash: %v", err)
	}
	second.Close()

	if err := os.WriteFile(path, []byte("precious"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err = address.listen(t.Context())
	if content, _ := os.ReadFile(path); err == nil || string(content) != "precious" {
		t.Errorf("over a file: got %v, and the file holds %q", err, content)
	}
}
