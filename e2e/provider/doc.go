// Package provider tests the externalgrpc service from the autoscaler's side of
// a socket, with each cloud's real SDK and its simulator behind it.
package provider
