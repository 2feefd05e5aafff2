package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"strings"
)

const (
	// maxUnpacked bounds all that EC2's 16 KB of user data may unpack to.
	maxUnpacked = 256 << 10
	// maxLayers bounds the nesting of base64, gzip and MIME.
	maxLayers = 8
)

// document is user data that has been unpacked and sorted by format. Each list is in the
// order of the MIME parts.
type document struct {
	boothooks, scripts []string
	cloudConfigs       []cloudConfig
	nodeConfigs        []nodeConfig
	bottlerocket       []bottlerocketSettings
	powerShell         []string
	// malformed are the parts that their format's parser rejected.
	malformed []string
	// includes reports that more user data is downloaded on the node.
	includes   bool
	incomplete bool

	unpackBudget budget
}

func decode(encoded string) *document {
	doc := &document{unpackBudget: maxUnpacked}
	doc.add("", encoded, 0)
	return doc
}

// add takes one part. Its content says more than its media type, which people often leave
// out or get wrong.
func (d *document) add(mediaType, content string, layers int) {
	if layers > maxLayers || len(content) > maxUnpacked {
		d.incomplete = true
		return
	}
	if decoded, isBase64 := fromBase64(content); isBase64 {
		d.add(mediaType, decoded, layers+1)
		return
	}
	if isGzip(content) {
		unpacked, whole := d.unpackBudget.gunzip(content)
		d.incomplete = d.incomplete || !whole
		d.add(mediaType, unpacked, layers+1)
		return
	}
	content = strings.TrimLeft(content, "\ufeff \t\r\n")
	if !d.addMIME(content, layers) {
		d.addText(mediaType, strings.ReplaceAll(content, "\r\n", "\n"))
	}
}

func (d *document) addText(mediaType, text string) {
	// cloud-init renders a Jinja template on the node. The text outside its expressions can still be read.
	if first, rest, _ := strings.Cut(text, "\n"); strings.HasPrefix(first, "## template:") {
		text = rest
	}
	valid := true
	switch {
	case text == "":
	case mediaType == "text/cloud-boothook", strings.HasPrefix(text, "#cloud-boothook"):
		d.boothooks = append(d.boothooks, text)
	case strings.HasPrefix(text, "#!"):
		d.scripts = append(d.scripts, text)
	case strings.HasPrefix(mediaType, "text/x-include"), strings.HasPrefix(text, "#include"):
		d.includes = true
	case mediaType == "text/cloud-config", strings.HasPrefix(text, "#cloud-config"):
		var config cloudConfig
		config, valid = parseCloudConfig(text)
		d.cloudConfigs = append(d.cloudConfigs, config)
	case isPowerShell(text):
		d.powerShell = append(d.powerShell, text)
	case strings.HasPrefix(mediaType, "text/x-shellscript"):
		d.scripts = append(d.scripts, text)
	case isNodeConfig(text):
		var configs []nodeConfig
		configs, valid = parseNodeConfigs(text)
		d.nodeConfigs = append(d.nodeConfigs, configs...)
	case isBottlerocket(text):
		var settings bottlerocketSettings
		if settings, valid = parseBottlerocket(text); valid {
			d.bottlerocket = append(d.bottlerocket, settings)
		}
	default:
		d.scripts = append(d.scripts, text)
	}
	if !valid {
		d.malformed, d.incomplete = append(d.malformed, text), true
	}
}

func fromBase64(text string) (string, bool) {
	decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	return string(decoded), err == nil && len(decoded) > 0
}

func isGzip(content string) bool { return strings.HasPrefix(content, "\x1f\x8b") }

// budget is how much more may be unpacked, searched or simulated, counted in bytes.
type budget int

// gunzip returns as much as it can read and afford, and reports whether that is all.
func (a *budget) gunzip(packed string) (text string, whole bool) {
	reader, err := gzip.NewReader(strings.NewReader(packed))
	if err != nil {
		return "", false
	}
	var unpacked bytes.Buffer
	_, err = io.CopyN(&unpacked, reader, int64(min(*a, maxUnpacked)))
	*a -= budget(unpacked.Len())
	return unpacked.String(), errors.Is(err, io.EOF)
}
