package expander

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// maxFieldBytes is more than the 3 MiB that an API server accepts of an object.
const maxFieldBytes = 4 << 20

// fieldsPerCheck is how many fields are read between checks of the context, which are slow.
const fieldsPerCheck = 1024

var errNotProtobuf = errors.New("not a protobuf message")

// fieldReader reads protobuf fields straight from gRPC's many small buffers, without joining
// them. A gigabyte of tiny fields takes long to read, so it stops when its context ends.
type fieldReader struct {
	ctx     context.Context
	in      *mem.Reader
	visited int
}

// field is the start of a protobuf field: its value if that is a varint, or else
// the length of what follows.
type field struct {
	tag    uint64
	value  uint64
	length int
}

func (f field) is(number protowire.Number, kind protowire.Type) bool {
	return f.tag == protowire.EncodeTag(number, kind)
}

// forEachField visits the fields of the next size bytes. It skips what visit leaves unread.
func (r *fieldReader) forEachField(size int, visit func(field) error) error {
	for end := r.in.Remaining() - size; r.in.Remaining() > end; {
		if r.visited%fieldsPerCheck == 0 && r.ctx.Err() != nil {
			return r.ctx.Err()
		}
		r.visited++
		f, err := r.next()
		if err != nil {
			return err
		}
		after := r.in.Remaining() - f.length
		if after < end {
			return io.ErrUnexpectedEOF
		}
		if err := visit(f); err != nil {
			return err
		}
		if _, err := r.in.Discard(r.in.Remaining() - after); err != nil {
			return err
		}
	}
	return nil
}

func (r *fieldReader) next() (f field, err error) {
	if f.tag, err = binary.ReadUvarint(r.in); err != nil {
		return f, err
	}
	number, kind := protowire.DecodeTag(f.tag)
	switch {
	case !number.IsValid():
		err = errNotProtobuf
	case kind == protowire.VarintType:
		f.value, err = binary.ReadUvarint(r.in)
	case kind == protowire.BytesType:
		f.value, err = binary.ReadUvarint(r.in)
		f.length = int(min(f.value, maxRequestBytes))
	case kind == protowire.Fixed32Type:
		f.length = 4
	case kind == protowire.Fixed64Type:
		f.length = 8
	default:
		err = errNotProtobuf
	}
	return f, err
}

// read appends the field's bytes to a buffer.
func (r *fieldReader) read(f field, buffer []byte) ([]byte, error) {
	start := len(buffer)
	if start+f.length > maxFieldBytes {
		return nil, fmt.Errorf("larger than %d MiB", maxFieldBytes>>20)
	}
	buffer = slices.Grow(buffer, f.length)[:start+f.length]
	_, err := io.ReadFull(r.in, buffer[start:])
	return buffer, err
}
