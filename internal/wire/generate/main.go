// Generate stands in for protoc, so that regenerating the wire code needs only
// Go. It compiles the named .proto files and writes the code beside them.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	for _, path := range os.Args[1:] {
		if err := generate(context.Background(), path); err != nil {
			log.Fatalf("%s: %v", path, err)
		}
	}
}

func generate(ctx context.Context, path string) error {
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{})}
	files, err := compiler.Compile(ctx, path)
	if err != nil {
		return err
	}
	request, err := proto.Marshal(&pluginpb.CodeGeneratorRequest{
		FileToGenerate: []string{path},
		Parameter:      new("paths=source_relative"),
		ProtoFile:      withImports(files[0]),
	})
	if err != nil {
		return err
	}
	return errors.Join(runPlugin(ctx, "protoc-gen-go", request), runPlugin(ctx, "protoc-gen-go-grpc", request))
}

// withImports lists a file after those it imports, as plugins expect.
func withImports(file protoreflect.FileDescriptor) []*descriptorpb.FileDescriptorProto {
	var files []*descriptorpb.FileDescriptorProto
	for i := range file.Imports().Len() {
		files = append(files, withImports(file.Imports().Get(i))...)
	}
	return append(files, protodesc.ToFileDescriptorProto(file))
}

func runPlugin(ctx context.Context, name string, request []byte) error {
	plugin := exec.CommandContext(ctx, "go", "tool", name)
	plugin.Stdin, plugin.Stderr = bytes.NewReader(request), os.Stderr
	output, err := plugin.Output()
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(output, &response); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if response.Error != nil {
		return fmt.Errorf("%s: %s", name, response.GetError())
	}
	for _, file := range response.GetFile() {
		if err := os.WriteFile(file.GetName(), []byte(file.GetContent()), 0o644); err != nil {
			return err
		}
	}
	return nil
}
