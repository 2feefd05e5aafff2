package phrase

import (
	"os/exec"
	"strings"
	"testing"
)

func TestLists(t *testing.T) {
	for names, want := range map[string]string{
		"a":             "pool a",
		"a b":           "pools a and b",
		"a b c d e":     "pools a, b, c, d and e",
		"a b c d e f g": "pools a, b, c, d, e and 2 more",
	} {
		if got := Named("pool", strings.Fields(names)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAShellReadsAWordBackUnchanged(t *testing.T) {
	for _, text := range []string{"workers", "", "two words", "Bob's $(echo pool)", "a;b", "tier in (a,b)", "!x", `\"`, "*", "größe"} {
		got, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '[%s]' "+ShellWord(text)).Output()
		if err != nil || string(got) != "["+text+"]" {
			t.Errorf("%s came back as %s: %v", ShellWord(text), got, err)
		}
	}
}
