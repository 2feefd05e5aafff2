package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fakeBinary writes the headers of a program with one segment.
func fakeBinary(t *testing.T, machine elf.Machine, segment elf.ProgType) string {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1, Phoff: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	content := must(binary.Append(nil, binary.LittleEndian, header))
	return save(t, must(binary.Append(content, binary.LittleEndian, elf.Prog64{Type: uint32(segment)})))
}

func save(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "program")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func build(t *testing.T, binaries ...string) []byte {
	t.Helper()
	output := filepath.Join(t.TempDir(), "image.tar")
	if err := run("1.2.3", output, binaries); err != nil {
		t.Fatal(err)
	}
	return must(os.ReadFile(output))
}

// unpack keeps each file's header as its Sys.
func unpack(archive io.Reader) fstest.MapFS {
	files, reader := fstest.MapFS{}, tar.NewReader(archive)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		mode := must(header, err).FileInfo().Mode()
		files[strings.TrimSuffix(header.Name, "/")] = &fstest.MapFile{Data: must(io.ReadAll(reader)), Mode: mode, Sys: header}
	}
}

func TestTheArchiveHoldsAnImageForEachArchitecture(t *testing.T) {
	binaries := map[string]string{"amd64": fakeBinary(t, elf.EM_X86_64, elf.PT_LOAD), "arm64": fakeBinary(t, elf.EM_AARCH64, elf.PT_LOAD)}
	dir := t.TempDir()
	if err := os.CopyFS(dir, unpack(bytes.NewReader(build(t, binaries["amd64"], binaries["arm64"])))); err != nil {
		t.Fatal(err)
	}
	top := must(layout.ImageIndexFromPath(dir))
	if err := validate.Index(top); err != nil {
		t.Fatal(err)
	}
	tags := must(top.IndexManifest()).Manifests
	if len(tags) != 1 || tags[0].Annotations["org.opencontainers.image.ref.name"] != "1.2.3" {
		t.Fatalf("the archive lists %+v, want one index tagged 1.2.3", tags)
	}

	index := must(top.ImageIndex(tags[0].Digest))
	for _, manifest := range must(index.IndexManifest()).Manifests {
		architecture := manifest.Platform.Architecture
		checkImage(t, must(index.Image(manifest.Digest)), architecture, must(os.ReadFile(binaries[architecture])))
		delete(binaries, architecture)
	}
	if len(binaries) > 0 {
		t.Errorf("no image for %v", binaries)
	}
}

func checkImage(t *testing.T, image v1.Image, architecture string, program []byte) {
	t.Helper()
	config := must(image.ConfigFile())
	if config.OS != "linux" || config.Architecture != architecture || config.Config.User != "65532:65532" {
		t.Errorf("the %s image is for %s/%s, as user %q", architecture, config.OS, config.Architecture, config.Config.User)
	}
	files := unpack(mutate.Extract(image))
	if entrypoint := files[config.Config.Entrypoint[0][1:]]; entrypoint == nil || entrypoint.Mode != 0o755 || !bytes.Equal(entrypoint.Data, program) {
		t.Errorf("the entrypoint of the %s image is not its program", architecture)
	}
	for name, file := range files {
		if owned := file.Sys.(*tar.Header).Uid != 0; owned != (name == "var/run/nodeweir" && file.Mode.IsDir()) {
			t.Errorf("the user owns %s: %v", name, owned)
		}
	}

	var roots []string
	for block, rest := pem.Decode(files["etc/ssl/certs/ca-certificates.crt"].Data); block != nil; block, rest = pem.Decode(rest) {
		roots = append(roots, must(x509.ParseCertificate(block.Bytes)).Subject.CommonName)
	}
	for _, clouds := range []string{"Amazon Root CA 1", "GTS Root R1"} {
		if !slices.Contains(roots, clouds) {
			t.Errorf("%s is not among the %d roots", clouds, len(roots))
		}
	}
}

func TestTheSameProgramGivesTheSameArchive(t *testing.T) {
	first := build(t, fakeBinary(t, elf.EM_X86_64, elf.PT_LOAD))
	if !bytes.Equal(first, build(t, fakeBinary(t, elf.EM_X86_64, elf.PT_LOAD))) {
		t.Error("two builds differ")
	}
	for name, file := range unpack(bytes.NewReader(first)) {
		if made := file.Sys.(*tar.Header).ModTime; made.Unix() != 0 {
			t.Errorf("%s carries the time %v", name, made)
		}
	}
}

func TestWhatCouldNotRunIsRefused(t *testing.T) {
	for cause, input := range map[string]struct{ version, binary string }{
		"CGO_ENABLED=0":       {"1.2.3", fakeBinary(t, elf.EM_X86_64, elf.PT_INTERP)},
		"EM_RISCV":            {"1.2.3", fakeBinary(t, elf.EM_RISCV, elf.PT_LOAD)},
		"not a Linux program": {"1.2.3", save(t, []byte("#!/bin/sh\necho hello, world\n"))},
		"an image's tag":      {"1.2.3+build", fakeBinary(t, elf.EM_X86_64, elf.PT_LOAD)},
	} {
		output := filepath.Join(t.TempDir(), "image.tar")
		if err := run(input.version, output, []string{input.binary}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error that says %q", err, cause)
		}
		if _, err := os.Stat(output); err == nil {
			t.Errorf("%s: an archive was written", cause)
		}
	}
}
