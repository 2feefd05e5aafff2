package expander

import (
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// maxDecodedBytes bounds one template, or one pod's metadata and conditions.
const maxDecodedBytes = 16 << 20

// A layout has the fields of a Kubernetes type by their protobuf numbers. It
// predicts what Unmarshal would allocate. The encoded size cannot: an empty
// condition is 2 bytes on the wire and over 100 in a slice.
type layout map[protowire.Number]fieldLayout

type fieldLayout struct {
	// bytes is what each occurrence allocates, apart from its content.
	bytes int
	// lengthDelimited is set if the field must have that wire type. Unmarshal does not check it inside a map entry.
	lengthDelimited bool
	message         layout
	quantity        bool
}

var podLayout, nodeLayout = layoutOf(reflect.TypeFor[corev1.Pod]()), layoutOf(reflect.TypeFor[corev1.Node]())

// layoutOf reads the struct tags from which Kubernetes generates its protobuf code.
func layoutOf(t reflect.Type) layout {
	fields := layout{}
	for f := range t.Fields() {
		if tag := strings.Split(f.Tag.Get("protobuf"), ","); len(tag) > 1 {
			number, _ := strconv.Atoi(tag[1]) // Zero is the number of no field.
			fields[protowire.Number(number)] = fieldLayoutOf(f.Type)
		}
	}
	return fields
}

func fieldLayoutOf(t reflect.Type) (f fieldLayout) {
	// Slices and maps grow by up to double.
	const growthFactor = 2
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[resource.Quantity]():
		f.lengthDelimited, f.quantity = true, true
	case kind == reflect.String:
		f.lengthDelimited = true
	case kind == reflect.Struct:
		f.lengthDelimited, f.message = true, layoutOf(t)
	case kind == reflect.Pointer:
		f = fieldLayoutOf(t.Elem())
		f.bytes += int(t.Elem().Size())
	case kind == reflect.Slice:
		f = fieldLayoutOf(t.Elem())
		f.bytes += growthFactor * int(t.Elem().Size())
	case kind == reflect.Map:
		f.lengthDelimited, f.message = true, layout{entryKey: fieldLayoutOf(t.Key()), entryValue: fieldLayoutOf(t.Elem())}
		f.bytes = growthFactor * int(t.Key().Size()+t.Elem().Size())
	}
	return f
}

// measure estimates the memory that a message takes once decoded, and rejects
// one that would take too much.
func (l layout) measure(encoded []byte) (int, error) {
	overhead, err := l.overhead(encoded)
	size := len(encoded) + overhead
	if err == nil && size > maxDecodedBytes {
		err = fmt.Errorf("larger than %d MiB once decoded", maxDecodedBytes>>20)
	}
	return size, err
}

// hugeQuantity matches a quantity so long, or with so large an exponent, that
// resource.ParseQuantity may take minutes to round it.
var hugeQuantity = regexp.MustCompile(`(?s)[eE][-+]?\d{3}|.{64}`)

func (l layout) overhead(encoded []byte) (bytes int, err error) {
	for len(encoded) > 0 {
		number, kind, tagLength := protowire.ConsumeTag(encoded)
		if tagLength < 0 {
			return 0, errNotProtobuf
		}
		valueLength := protowire.ConsumeFieldValue(number, kind, encoded[tagLength:])
		if valueLength < 0 {
			return 0, errNotProtobuf
		}
		f, value := l[number], encoded[tagLength:][:valueLength]
		bytes, encoded = bytes+f.bytes, encoded[tagLength+valueLength:]
		if !f.lengthDelimited {
			continue
		}
		if kind != lengthDelimited {
			return 0, errNotProtobuf
		}
		content, _ := protowire.ConsumeBytes(value)
		if f.quantity && hugeQuantity.Match(content) {
			return 0, fmt.Errorf("the quantity %.64q is out of range", content)
		}
		if len(f.message) > 0 {
			inner, err := f.message.overhead(content)
			if err != nil {
				return 0, err
			}
			bytes += inner
		}
	}
	return bytes, nil
}
