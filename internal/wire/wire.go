// Package wire holds the two gRPC protocols that Cluster Autoscaler speaks to
// nodeweir, each in a subpackage generated from the .proto file beside it.
package wire

//go:generate go run ./generate externalgrpc/externalgrpc.proto grpcplugin/expander.proto
