package userdata

import (
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"regexp"
	"strings"
)

// maxParts bounds the parts of one multipart document.
const maxParts = 100

var (
	// A boundary such as // must be quoted for Go's parser, but not for cloud-init's.
	bareBoundary = regexp.MustCompile(`(?i)boundary=([^";\s]+)`)
	mimeStart    = regexp.MustCompile(`(?i)^(mime-version|content-[a-z-]+|from)[: ]`)
	mimeHeader   = regexp.MustCompile(`(?i)^(mime-version|content-[a-z-]+|merge-type|number-attachments|launch-index|x-[a-z-]+|from|to|date|subject):`)
)

// addMIME adds the parts of a MIME document, and reports whether the content is one.
func (d *document) addMIME(content string, layers int) bool {
	if !mimeStart.MatchString(content) {
		return false
	}
	message, err := mail.ReadMessage(strings.NewReader(endHeaders(content)))
	if err != nil {
		return false
	}
	d.addEntity(message.Header.Get("Content-Type"), message.Body, layers+1)
	return true
}

// addEntity leaves the decoding of base64 to d.add, since nodeadm decodes it whether or not a header
// declares it.
func (d *document) addEntity(contentType string, body io.Reader, layers int) {
	content, _ := io.ReadAll(body) // A missing last boundary is common, and loses nothing.
	mediaType, parameters, _ := mime.ParseMediaType(bareBoundary.ReplaceAllString(contentType, `boundary="$1"`))
	if !strings.HasPrefix(mediaType, "multipart/") || layers > maxLayers {
		d.add(mediaType, string(content), layers)
		return
	}

	boundary := "--" + parameters["boundary"]
	var repaired strings.Builder
	for i, part := range strings.Split("\n"+string(content), "\n"+boundary) {
		// What follows a boundary on its line is either nothing, or "--" after the last part.
		suffix, rest, _ := strings.Cut(part, "\n")
		if suffix = strings.TrimSpace(suffix); i == 0 || strings.HasPrefix(suffix, "--") {
			continue
		}
		if suffix != "" {
			repaired.WriteString("\n" + boundary + part)
		} else {
			repaired.WriteString("\n" + boundary + "\n" + endHeaders(rest))
		}
	}
	parts := multipart.NewReader(strings.NewReader(repaired.String()+"\n"+boundary+"--\n"), parameters["boundary"])
	for count := range maxParts {
		part, err := parts.NextPart()
		if err != nil {
			if count == 0 || !errors.Is(err, io.EOF) {
				d.malformed, d.incomplete = append(d.malformed, string(content)), true
			}
			return
		}
		d.addEntity(part.Header.Get("Content-Type"), part, layers+1)
	}
	d.incomplete = true
}

// endHeaders adds the empty line after an entity's headers if it is missing. The part that EKS
// adds to a managed node group has none. cloud-init accepts that, but Go's parsers do not.
func endHeaders(entity string) string {
	length := 0
	for line := range strings.Lines(entity) {
		if strings.TrimRight(line, "\r\n") == "" {
			return entity
		}
		if folded := length > 0 && strings.ContainsAny(line[:1], " \t"); !folded && !mimeHeader.MatchString(line) {
			break
		}
		length += len(line)
	}
	return entity[:length] + "\n" + entity[length:]
}
