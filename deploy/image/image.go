package main

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// user is the same as in the autoscaler's image, so the two can share sockets.
const user = 65532

var (
	architectures = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}
	validTag      = regexp.MustCompile(`^\w[\w.-]{0,127}$`)
)

func newIndex(version string, binaries []string) (v1.ImageIndex, error) {
	if !validTag.MatchString(version) {
		return nil, fmt.Errorf("version %q cannot be an image's tag: use letters, digits, dots and dashes", version)
	}
	var index v1.ImageIndex = empty.Index
	for _, path := range binaries {
		binary, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		platform, err := platformOf(binary)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		image, err := newImage(version, platform, binary)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	return index, nil
}

// platformOf refuses a binary that could not start in an image with no libraries.
func platformOf(binary []byte) (v1.Platform, error) {
	program, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil {
		return v1.Platform{}, fmt.Errorf("not a Linux program: %w", err)
	}
	if slices.ContainsFunc(program.Progs, func(segment *elf.Prog) bool { return segment.Type == elf.PT_INTERP }) {
		return v1.Platform{}, errors.New("it is linked dynamically: build it with CGO_ENABLED=0")
	}
	architecture, known := architectures[program.Machine]
	if !known {
		return v1.Platform{}, fmt.Errorf("it is for %s, not amd64 or arm64", program.Machine)
	}
	return v1.Platform{OS: "linux", Architecture: architecture}, nil
}

func newImage(version string, platform v1.Platform, binary []byte) (v1.Image, error) {
	files, err := pack(rootFilesystem(binary))
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer),
		tarball.WithCompressionLevel(gzip.DefaultCompression), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			// A kubelet can check runAsNonRoot only against a number.
			User:       fmt.Sprintf("%d:%d", user, user),
			Entrypoint: []string{"/usr/bin/nodeweir"},
			Env:        []string{"PATH=/usr/bin"},
			Labels:     map[string]string{"org.opencontainers.image.title": "nodeweir", "org.opencontainers.image.version": version},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// rootFilesystem has no zone files, since the binary embeds the time zone database.
func rootFilesystem(binary []byte) []entry {
	return []entry{
		directory("etc/"), directory("etc/ssl/"), directory("etc/ssl/certs/"),
		{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: rootCertificates()},
		directory("usr/"), directory("usr/bin/"),
		{name: "usr/bin/nodeweir", mode: 0o755, content: binary},
		directory("var/"), directory("var/run/"),
		{name: "var/run/nodeweir/", mode: 0o770, owner: user},
	}
}

// rootCertificates are Mozilla's, as pinned in go.mod. The build machine's own
// would differ from one to the next, and may include a private authority.
func rootCertificates() []byte {
	var file []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say that a root is trusted only up to a date.
		if root.Constraint == nil {
			file = append(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return file
}
