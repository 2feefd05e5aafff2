package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// example is a config in a code block or a here-document, at any indentation.
var example = regexp.MustCompile("(?ms)^ *apiVersion: nodeweir/.*?^ *(```|EOF$)")

func TestEveryExampleInTheDocsLoads(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	readme, _ := filepath.Glob("../../*.md")
	loaded := 0
	for _, page := range append(pages, readme...) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, at := range example.FindAllSubmatchIndex(text, -1) {
			// Padding makes the line numbers in an error those of the page.
			padding := strings.Repeat("\n", strings.Count(string(text[:at[0]]), "\n"))
			if _, err := fileSource(page).Parse(fmt.Appendf(nil, "%s%s", padding, text[at[0]:at[2]])); err != nil {
				t.Error(err)
			}
			loaded++
		}
	}
	if loaded == 0 {
		t.Error("found no example")
	}
}
