package serve

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// maxSocketPath is the longest path that a Unix socket may have on Linux.
const maxSocketPath = 107

// Address is where a gRPC service listens: a Unix socket or a TCP port. It is
// a flag's value.
type Address struct {
	socket     string
	host, port string
}

// Socket is the address of a Unix socket.
func Socket(path string) Address { return Address{socket: path} }

// Set reads unix:///path or host:port.
func (a *Address) Set(text string) error {
	text = strings.TrimSpace(text)
	if path, found := strings.CutPrefix(text, "unix://"); found && filepath.IsAbs(path) {
		if len(path) > maxSocketPath {
			return fmt.Errorf("a socket's path may have at most %d bytes, and this has %d; choose a shorter one", maxSocketPath, len(path))
		}
		*a = Socket(filepath.Clean(path))
		return nil
	}
	host, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return errors.New("write unix:///absolute/path or host:port")
	}
	*a = Address{host: host, port: port}
	return nil
}

// Type names the value in a flag's help.
func (*Address) Type() string { return "address" }

func (a *Address) String() string {
	if a.tcp() {
		return net.JoinHostPort(a.host, a.port)
	}
	return "unix://" + a.socket
}

func (a *Address) tcp() bool { return a.socket == "" }

// dialHosts are the names by which the autoscaler reaches the address.
func (a *Address) dialHosts(tlsHosts []string) []string {
	switch {
	case !a.tcp():
		return []string{"localhost"}
	case len(tlsHosts) > 0:
		return tlsHosts
	case a.host == "" || net.ParseIP(a.host).IsUnspecified():
		return []string{"localhost"}
	}
	return []string{a.host}
}

// dialTarget is what the autoscaler dials to reach the address's listener.
func (a *Address) dialTarget(listener net.Listener, tlsHosts []string) string {
	if bound, ok := listener.Addr().(*net.TCPAddr); ok {
		return net.JoinHostPort(a.dialHosts(tlsHosts)[0], strconv.Itoa(bound.Port))
	}
	return a.String()
}

func (a *Address) listen(ctx context.Context) (net.Listener, error) {
	var config net.ListenConfig
	if a.tcp() {
		return config.Listen(ctx, "tcp", a.String())
	}
	if err := os.MkdirAll(filepath.Dir(a.socket), 0o750); err != nil {
		return nil, err
	}
	if err := removeStaleSocket(ctx, a.socket); err != nil {
		return nil, err
	}
	listener, err := config.Listen(ctx, "unix", a.socket)
	if err != nil {
		return nil, err
	}
	// Whoever can open the provider's socket can delete instances. The file's
	// group has access because the autoscaler may run as another user.
	if err := os.Chmod(a.socket, 0o660); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// removeStaleSocket removes a socket that a crash left behind. It removes no other
// kind of file, and no socket that is being served.
func removeStaleSocket(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket; remove it, or choose another path", path)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		return errors.Join(fmt.Errorf("%s is already being served; stop the other process, or choose another path", path), conn.Close())
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	return os.Remove(path)
}
