package phrase

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
)

// MaxTextBytes limits how many bytes of one message are shown or stored.
const MaxTextBytes = 4096

// Escape writes as \uXXXX each character that could control a terminal or
// reorder a line. That form is JSON's too, so escaped JSON keeps its meaning.
// Newlines and tabs stay.
func Escape(text string) string {
	var escaped strings.Builder
	escaped.Grow(len(text))
	for _, r := range text {
		if unicode.IsPrint(r) || r == '\n' || r == '\t' {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}

// Shorten fits text in limit bytes. It drops the middle, since an error starts
// with its subject and ends with its cause.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	gap := fmt.Sprintf("...[%d bytes in all]...", len(text))
	keep := max(limit-len(gap), 0) / 2
	return strings.ToValidUTF8(text[:keep]+gap+text[len(text)-keep:], "")
}

// Safe is text from a cloud, a cluster or a caller, escaped and of bounded length.
func Safe(text string) string { return Shorten(Escape(text), MaxTextBytes) }

var oneLine = strings.NewReplacer("\n", " ", "\t", " ")

// Printable is Safe on one line.
func Printable(text string) string { return oneLine.Replace(Safe(text)) }

// EscapingWriter applies Escape to each write, which must end on a character boundary.
type EscapingWriter struct{ To io.Writer }

func (w EscapingWriter) Write(text []byte) (int, error) {
	if _, err := io.WriteString(w.To, Escape(string(text))); err != nil {
		return 0, err
	}
	return len(text), nil
}
