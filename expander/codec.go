package expander

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

// Field numbers, as in expander.proto.
const (
	optionsField  = 1
	oldPodsField  = 4
	podBytesField = 5
)

// Codec reads a request one field at a time, and keeps each pod once. The usual
// one makes two more copies of a message that may be a gigabyte of repeats.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(grpcproto.Name)} }

type codec struct {
	encoding.CodecV2
}

func (c codec) Unmarshal(data mem.BufferSlice, message any) error {
	request, isRequest := message.(*grpcplugin.BestOptionsRequest)
	if !isRequest {
		return c.CodecV2.Unmarshal(data, message)
	}
	r := &reader{in: data.Reader(), pods: map[string][]byte{}}
	defer r.in.Close()
	return r.message(request, r.in.Remaining(), func(f field) (bool, error) {
		if f.number != optionsField {
			return false, nil
		}
		option, err := r.option(f.length)
		request.Options = append(request.Options, option)
		return true, err
	})
}

type reader struct {
	in      *mem.Reader
	scratch []byte
	pieces  [][]byte
	pods    map[string][]byte
}

// field is the start of a protobuf field, which length more bytes follow.
type field struct {
	number    protowire.Number
	delimited bool
	length    int
}

// message reads size bytes into a message. Its delimited fields are first
// offered to take, which reports whether it has read them itself.
func (r *reader) message(into proto.Message, size int, take func(field) (bool, error)) error {
	for end := r.in.Remaining() - size; r.in.Remaining() > end; {
		f, err := r.field()
		if err != nil {
			return err
		}
		if f.length > r.in.Remaining()-end {
			return io.ErrUnexpectedEOF
		}
		taken := false
		if f.delimited {
			taken, err = take(f)
		}
		if !taken {
			err = errors.Join(r.more(f.length), proto.UnmarshalOptions{Merge: true}.Unmarshal(r.scratch, into))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// field reads the start of the next field, and leaves those bytes in scratch.
func (r *reader) field() (field, error) {
	r.scratch = r.scratch[:0]
	tag, err := r.varint()
	if err != nil {
		return field{}, err
	}
	number, kind := protowire.DecodeTag(tag)
	switch kind {
	case protowire.VarintType:
		_, err := r.varint()
		return field{number: number}, err
	case protowire.BytesType:
		length, err := r.varint()
		return field{number, true, int(min(length, MaxRequestBytes))}, err
	case protowire.Fixed32Type:
		return field{number: number, length: 4}, nil
	case protowire.Fixed64Type:
		return field{number: number, length: 8}, nil
	default:
		return field{}, errors.New("not a protobuf message")
	}
}

func (r *reader) varint() (uint64, error) {
	value, err := binary.ReadUvarint(r.in)
	r.scratch = protowire.AppendVarint(r.scratch, value)
	return value, err
}

// more appends the next bytes to scratch.
func (r *reader) more(length int) error {
	start := len(r.scratch)
	r.scratch = slices.Grow(r.scratch, length)[:start+length]
	_, err := io.ReadFull(r.in, r.scratch[start:])
	return err
}

func (r *reader) option(size int) (*grpcplugin.Option, error) {
	option := &grpcplugin.Option{}
	return option, r.message(option, size, func(f field) (bool, error) {
		pods := &option.PodBytes
		if f.number == oldPodsField {
			pods = &option.Pod
		} else if f.number != podBytesField {
			return false, nil
		}
		pod, err := r.pod(f.length)
		*pods = append(*pods, pod)
		return true, err
	})
}

func (r *reader) pod(length int) ([]byte, error) {
	// Most pods lie within one of gRPC's buffers, and can be looked up where they are.
	var err error
	if r.pieces, err = r.in.Peek(length, r.pieces[:0]); err != nil {
		return nil, err
	}
	var encoded []byte
	if len(r.pieces) == 1 {
		encoded = r.pieces[0]
	} else {
		encoded = bytes.Join(r.pieces, nil)
	}
	pod, known := r.pods[string(encoded)]
	if !known {
		if len(r.pods) == MaxPods {
			return nil, fmt.Errorf("more than %d different pods", MaxPods)
		}
		pod = bytes.Clone(encoded)
		r.pods[string(pod)] = pod
	}
	_, err = r.in.Discard(length)
	return pod, err
}
