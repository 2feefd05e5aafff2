package main

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

// An entry is a file in a tar archive, or a directory if its name ends in a slash.
// It has no time, so that the archive depends on its content alone.
type entry struct {
	name    string
	mode    int64
	owner   int
	content []byte
}

func directory(name string) entry { return entry{name: name, mode: 0o755} }

func pack(entries []entry) ([]byte, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, e := range entries {
		header := tar.Header{Name: e.name, Mode: e.mode, Uid: e.owner, Gid: e.owner, Size: int64(len(e.content))}
		if err := writer.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(e.content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}

// writeArchive saves an OCI image layout that holds the index under one tag.
func writeArchive(path, tag string, index v1.ImageIndex) error {
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	images, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	if err := images.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})); err != nil {
		return err
	}
	entries, err := readFiles(os.DirFS(dir))
	if err != nil {
		return err
	}
	archive, err := pack(entries)
	if err != nil {
		return err
	}
	return os.WriteFile(path, archive, 0o644)
}

func readFiles(tree fs.FS) ([]entry, error) {
	var entries []entry
	err := fs.WalkDir(tree, ".", func(name string, found fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if found.IsDir() {
			entries = append(entries, directory(name+"/"))
			return nil
		}
		content, err := fs.ReadFile(tree, name)
		entries = append(entries, entry{name: name, mode: 0o644, content: content})
		return err
	})
	return entries, err
}
