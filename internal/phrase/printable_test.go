package phrase

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"größe \\ 日本":       "größe \\ 日本",
		"a\nb\tc\rd":        `a b c\u000dd`,
		"\x1b[2J\u009b2J":   `\u001b[2J\u009b2J`,
		"prod\u202egnigats": `prod\u202egnigats`,
		"\x9b2J":            "\ufffd2J",
	} {
		if got := Printable(text); got != want {
			t.Errorf("%+q: got %+q, want %+q", text, got, want)
		}
	}
}

func TestLongTextKeepsItsEnds(t *testing.T) {
	for _, filler := range []string{"x", "日", "\x1b"} {
		got := Safe("pool " + strings.Repeat(filler, 1<<16) + ": not found")
		if len(got) > MaxTextBytes || !utf8.ValidString(got) || !strings.HasPrefix(got, "pool ") || !strings.HasSuffix(got, ": not found") {
			t.Errorf("%q: got %d bytes: %.20q", filler, len(got), got)
		}
	}
}

func TestEscapedJSONKeepsItsMeaning(t *testing.T) {
	const name = "a\\\u202e\u009b\x1b\U000e0041"
	var out strings.Builder
	if err := json.NewEncoder(EscapingWriter{&out}).Encode(name); err != nil {
		t.Fatal(err)
	}
	var got string
	if err := json.Unmarshal([]byte(out.String()), &got); err != nil || got != name || utf8.RuneCountInString(out.String()) != out.Len() {
		t.Errorf("%+q came back as %+q: %v", out.String(), got, err)
	}
}
