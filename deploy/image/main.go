// Image packs static nodeweir binaries into one multi-platform OCI image, with
// no container engine and no base image. The same binaries give the same bytes.
//
//	go run . -version 1.2.3 -o nodeweir-image.tar nodeweir-linux-amd64 nodeweir-linux-arm64
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
)

func main() {
	version := flag.String("version", "", "the image's tag")
	output := flag.String("o", "", "the OCI archive to write")
	flag.Parse()
	if err := run(*version, *output, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(version, output string, binaries []string) error {
	if version == "" || output == "" || len(binaries) == 0 {
		return errors.New("give -version, -o and a binary for each architecture")
	}
	index, err := newIndex(version, binaries)
	if err != nil {
		return err
	}
	return writeArchive(output, version, index)
}
