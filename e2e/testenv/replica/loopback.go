package replica

import (
	"fmt"
	"net"
)

// RequireLoopbackOnly returns an error unless loopback is the only network interface that is up.
// That keeps the built-in provider, which ignores AWS_ENDPOINT_URL, from reaching AWS.
func RequireLoopbackOnly() error {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		// Some kernels give every namespace a few tunnels, which are down.
		if i.Flags&net.FlagLoopback == 0 && i.Flags&net.FlagUp != 0 {
			return fmt.Errorf("refusing to run where %s is up: use make, which provides a network namespace with only loopback", i.Name)
		}
	}
	return err
}
