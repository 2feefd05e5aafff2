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

// codec reads a request one option at a time, and keeps each pod once. The
// usual one makes two more copies of a message that may be a gigabyte of repeats.
type codec struct {
	encoding.CodecV2
}

func newCodec() codec { return codec{encoding.GetCodecV2(grpcproto.Name)} }

func (c codec) Unmarshal(data mem.BufferSlice, message any) error {
	request, isRequest := message.(*grpcplugin.BestOptionsRequest)
	if !isRequest {
		return c.CodecV2.Unmarshal(data, message)
	}
	in := data.Reader()
	defer in.Close()

	pods := map[string][]byte{}
	var field []byte
	for in.Remaining() > 0 {
		var err error
		if field, err = readField(in, field[:0]); err != nil {
			return err
		}
		if number, value, delimited := split(field); delimited && number == optionsField {
			option, err := readOption(value, pods)
			if err != nil {
				return err
			}
			request.Options = append(request.Options, option)
		} else if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(field, request); err != nil {
			return err
		}
	}
	return nil
}

// readField appends the next field, with its tag, to the buffer.
func readField(in *mem.Reader, buffer []byte) ([]byte, error) {
	tag, err := binary.ReadUvarint(in)
	if err != nil {
		return nil, err
	}
	buffer = protowire.AppendVarint(buffer, tag)

	var length uint64
	switch _, kind := protowire.DecodeTag(tag); kind {
	case protowire.VarintType, protowire.BytesType:
		value, err := binary.ReadUvarint(in)
		if err != nil {
			return nil, err
		}
		if buffer = protowire.AppendVarint(buffer, value); kind == protowire.BytesType {
			length = value
		}
	case protowire.Fixed32Type:
		length = 4
	case protowire.Fixed64Type:
		length = 8
	default:
		return nil, errors.New("not a protobuf message")
	}
	if length > uint64(in.Remaining()) {
		return nil, io.ErrUnexpectedEOF
	}
	start := len(buffer)
	buffer = slices.Grow(buffer, int(length))[:start+int(length)]
	_, err = io.ReadFull(in, buffer[start:])
	return buffer, err
}

// split takes a well-formed field apart, if it is one of delimited bytes.
func split(field []byte) (number protowire.Number, value []byte, delimited bool) {
	number, kind, tagLength := protowire.ConsumeTag(field)
	if tagLength < 0 || kind != protowire.BytesType {
		return 0, nil, false
	}
	value, _ = protowire.ConsumeBytes(field[tagLength:])
	return number, value, true
}

func readOption(encoded []byte, pods map[string][]byte) (*grpcplugin.Option, error) {
	option := &grpcplugin.Option{}
	for len(encoded) > 0 {
		_, _, length := protowire.ConsumeField(encoded)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		field := encoded[:length]
		encoded = encoded[length:]

		number, value, delimited := split(field)
		if !delimited || number != oldPodsField && number != podBytesField {
			if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(field, option); err != nil {
				return nil, err
			}
			continue
		}
		pod, known := pods[string(value)]
		if !known {
			if len(pods) == MaxPods {
				return nil, fmt.Errorf("more than %d different pods", MaxPods)
			}
			pod = bytes.Clone(value)
			pods[string(value)] = pod
		}
		if number == oldPodsField {
			option.Pod = append(option.Pod, pod)
		} else {
			option.PodBytes = append(option.PodBytes, pod)
		}
	}
	return option, nil
}
