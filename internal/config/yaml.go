package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxValues limits how many values are read, since YAML aliases can expand a small file enormously.
	maxValues = 200_000
	// bytesPerValue makes a long text count as several values.
	bytesPerValue = 64
)

// A document is a file that is being read. It is walked node by node, because a decoder
// would stop at the first bad value and could not name its field.
type document struct {
	name     string
	problems ProblemsError
	visited  int
}

// A Value is one YAML node of a config file, with the path that leads to it. A function that
// reads a Value records any problem and carries on, so that all of a file's problems are
// reported at once.
type Value struct {
	doc  *document
	node *yaml.Node
	path string
	// blank marks one of the schema's keys with nothing after it.
	blank bool
}

// root parses data, which must contain exactly one YAML document.
func (d *document) root(data []byte) (Value, bool) {
	var roots []Value
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var node yaml.Node
		if err := decoder.Decode(&node); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			d.problems = append(d.problems, Problem{Source: d.name, Cause: syntaxCause(err, data)})
			return Value{}, false
		}
		if root := d.value(node.Content[0], ""); !root.null() {
			roots = append(roots, root)
		}
	}
	switch len(roots) {
	case 0:
		d.problems = append(d.problems, Problem{Source: d.name, Cause: "the file is empty: a config starts with apiVersion: " + APIVersion})
	case 1:
		return roots[0], true
	default:
		roots[1].fail("a second YAML document starts here: a config is one document")
	}
	return Value{}, false
}

// syntaxCause adds the likely fix to the parser's most puzzling messages.
func syntaxCause(err error, data []byte) string {
	cause := "not valid YAML: " + strings.TrimPrefix(err.Error(), "yaml: ")
	switch {
	case bytes.Contains(data, []byte("\u00a0")):
		return cause + " (the file has no-break spaces, as from a web page: make them ordinary ones)"
	case bytes.HasPrefix(data, []byte("```")):
		return cause + " (remove the ``` lines around the config)"
	case strings.Contains(cause, "unknown anchor"), strings.Contains(cause, "expected alphabetic or numeric"):
		return cause + ` (quote a value that starts with *, as in match: "*spot*")`
	case strings.Contains(cause, "cannot start any token"):
		return cause + " (indent with spaces, not tabs, and quote a value that starts with @ or %)"
	case strings.Contains(cause, "UTF-8"), strings.Contains(cause, "control characters"):
		return cause + " (save the file as UTF-8 text)"
	}
	return cause
}

func (d *document) value(node *yaml.Node, path string) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{doc: d, node: node, path: path}
}

func (v Value) fail(format string, args ...any) {
	v.doc.problems = append(v.doc.problems, Problem{Source: v.doc.name, Line: v.node.Line, Field: v.path, Cause: fmt.Sprintf(format, args...)})
}

func (v Value) null() bool { return v.node.Kind == yaml.ScalarNode && v.node.ShortTag() == "!!null" }

// expectKind checks the kind of v, and counts v towards maxValues.
func (v Value) expectKind(kind yaml.Kind, expected string) bool {
	if v.doc.visited += 1 + len(v.node.Content) + len(v.node.Value)/bytesPerValue; v.doc.tooManyValues() {
		return false
	}
	if v.blank {
		// A section is blank when its lines are commented out. A blank max is
		// more likely a template's unset variable, and must not mean no limit.
		if kind == yaml.ScalarNode {
			v.fail("has no value: give one, or remove the key")
		}
		return false
	}
	if v.node.Kind != kind {
		v.fail("expected %s, found %s", expected, v.describe())
		return false
	}
	return true
}

func (d *document) tooManyValues() bool { return d.visited > maxValues }

func (v Value) describe() string {
	switch {
	case v.node.Kind == yaml.MappingNode:
		return "keys and values"
	case v.node.Kind == yaml.SequenceNode:
		return "a list"
	case v.null():
		return "nothing"
	}
	return fmt.Sprintf("%.60q", v.node.Value)
}

// text returns a scalar as it was typed, so that a label value of 1.10 or no is not changed.
func (v Value) text() (string, bool) {
	if !v.expectKind(yaml.ScalarNode, "a single value") {
		return "", false
	}
	if v.null() {
		return "", true
	}
	text := strings.TrimSpace(v.node.Value)
	if v.node.Style == 0 && strings.IndexAny(text, "“”‘’„") == 0 {
		v.fail("%s has typographic quotes: use straight ones", v.describe())
		return "", false
	}
	return text, true
}

// Scalar parses v, and returns the zero value if it had to report a problem.
func Scalar[T any](v Value, parse func(string) (T, error)) T {
	var zero T
	text, ok := v.text()
	if !ok {
		return zero
	}
	parsed, err := parse(text)
	if err != nil {
		v.fail("%v", err)
		return zero
	}
	return parsed
}

// list reads each item of v. An empty list gives an empty slice, not nil.
func list[T any](v Value, read func(Value) T) []T {
	if !v.expectKind(yaml.SequenceNode, "a list, such as [a, b]") {
		return nil
	}
	items := make([]T, 0, len(v.node.Content))
	for i, node := range v.node.Content {
		items = append(items, read(v.doc.value(node, fmt.Sprintf("%s[%d]", v.path, i))))
	}
	return items
}

// Scalars reads a list of single values.
func Scalars[T any](v Value, parse func(string) (T, error)) []T {
	return list(v, func(item Value) T { return Scalar(item, parse) })
}

// OneOrMore reads a single value, or a list of them.
func OneOrMore[T any](v Value, parse func(string) (T, error)) []T {
	if v.node.Kind == yaml.ScalarNode {
		return []T{Scalar(v, parse)}
	}
	return Scalars(v, parse)
}

// Mapping reads a mapping whose keys are the operator's own.
func Mapping[K ~string, V any](v Value, parseKey func(string) (K, error), parseValue func(K, string) (V, error)) map[K]V {
	entries, _ := v.entries()
	parsed := make(map[K]V, len(entries))
	for _, e := range entries {
		key := Scalar(e.key, parseKey)
		parsed[key] = Scalar(e.value, func(text string) (V, error) { return parseValue(key, text) })
	}
	return parsed
}

// An entry is a key of a mapping, and its value.
type entry struct {
	name       string
	key, value Value
}

// entries lists a mapping's own entries, then those merged in with << that it
// does not override.
func (v Value) entries() ([]entry, bool) {
	if !v.expectKind(yaml.MappingNode, "keys and values, such as {key: value}") {
		return nil, false
	}
	var entries, merged []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		if pair[0].ShortTag() == "!!merge" {
			merged = append(merged, v.doc.value(pair[1], v.path).mergedEntries()...)
			continue
		}
		name, ok := v.doc.value(pair[0], v.path).text()
		if !ok {
			continue
		}
		path := childPath(v.path, name)
		e := entry{name: name, key: v.doc.value(pair[0], path), value: v.doc.value(pair[1], path)}
		if line, seen := lines[name]; seen {
			e.key.fail("already set on line %d", line)
			continue
		}
		lines[name] = pair[0].Line
		entries = append(entries, e)
	}
	for _, e := range merged {
		if _, seen := lines[e.name]; !seen {
			lines[e.name] = e.key.node.Line
			entries = append(entries, e)
		}
	}
	return entries, true
}

func (v Value) mergedEntries() []entry {
	sources := []Value{v}
	if v.node.Kind == yaml.SequenceNode {
		sources = list(v, func(item Value) Value { return v.doc.value(item.node, v.path) })
	}
	var merged []entry
	for _, source := range sources {
		entries, _ := source.entries()
		merged = append(merged, entries...)
		v.doc.visited += len(entries)
	}
	return merged
}

var plainKey = regexp.MustCompile(`^[A-Za-z][\w-]*$`)

func childPath(parent, key string) string {
	if !plainKey.MatchString(key) {
		return parent + "[" + strconv.Quote(key) + "]"
	}
	return strings.TrimPrefix(parent+"."+key, ".")
}

// Fields maps the keys that a mapping may have to what reads each one.
type Fields map[string]func(Value)

// Read passes each entry of the mapping v to the function for its key. It reports unknown
// keys, and required ones that are missing.
func (v Value) Read(known Fields, required ...string) {
	entries, ok := v.entries()
	if !ok {
		return
	}
	for _, e := range entries {
		if read, found := known[e.name]; !found {
			e.key.fail("unknown key: %s", suggestion(e.name, slices.Sorted(maps.Keys(known))))
		} else {
			e.value.blank = e.value.null()
			read(e.value)
		}
	}
	for _, name := range required {
		if !slices.ContainsFunc(entries, func(e entry) bool { return e.name == name }) {
			v.doc.value(v.node, childPath(v.path, name)).fail("required")
		}
	}
}

func suggestion(key string, known []string) string {
	fold := func(key string) string {
		return strings.TrimRight(strings.ToLower(strings.NewReplacer("-", "", "_", "", " ", "").Replace(key)), "s")
	}
	for _, candidate := range known {
		if fold(candidate) == fold(key) {
			return "did you mean " + candidate + "?"
		}
	}
	if strings.Contains(key, ":") {
		return "put a space after the colon"
	}
	return "the keys here are " + strings.Join(known, ", ")
}
