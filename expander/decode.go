package expander

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/expander/guard"
)

// The limits of one request. Within them, decoding the autoscaler's largest requests
// takes little more memory than the message itself.
const (
	// maxRequestBytes is room for 10,000 large pods in each of 20 options.
	maxRequestBytes = 1 << 30
	maxPods         = 100_000
	maxOptions      = 10_000
	// maxRetainedBytes bounds what is copied out of the message: templates, both encoded
	// and decoded, names, and the options' lists of pods.
	maxRetainedBytes = 256 << 20
)

// Protobuf field numbers: those of expander.proto, of a map entry, and of a Pod.
// The fields named Old are those that older autoscalers send.
const (
	requestOption, requestOldTemplate, requestTemplate = 1, 2, 3

	optionPool, optionNodes, optionOldPod, optionPod = 1, 2, 4, 5

	entryKey, entryValue = 1, 2

	podMetadata, podStatus, statusCondition = 1, 3, 2
)

// lengthDelimited is the wire type of strings, bytes and nested messages.
const lengthDelimited = protowire.BytesType

// Decode reads a BestOptionsRequest from any release of the autoscaler. It decodes each
// distinct pod once, and only its metadata and conditions, which are a small part of it.
func Decode(ctx context.Context, data mem.BufferSlice) (guard.Request, error) {
	d := &decoder{fieldReader: fieldReader{ctx: ctx, in: data.Reader()}, seed: maphash.MakeSeed(), podIndexByHash: map[uint64]int{}, templates: map[string][]byte{}}
	defer d.in.Close()
	err := d.forEachField(d.in.Remaining(), func(f field) error {
		switch {
		case f.is(requestOption, lengthDelimited):
			return d.option(f)
		case f.is(requestTemplate, lengthDelimited), f.is(requestOldTemplate, lengthDelimited):
			return d.template(f)
		}
		return nil
	})
	if err == nil {
		err = d.attachTemplates()
	}
	return d.request, err
}

type decoder struct {
	fieldReader
	request       guard.Request
	templates     map[string][]byte
	retainedBytes int

	// podIndexByHash finds a pod in the request by the hash of its bytes.
	seed           maphash.Seed
	podIndexByHash map[uint64]int
	// lastOption has, for each pod, the number of the last option that listed it. That keeps
	// a pod from being listed twice when a release sends it in both the old field and the new.
	lastOption []int
	scratch    []byte
}

// retain counts bytes against maxRetainedBytes.
func (d *decoder) retain(bytes int) error {
	if d.retainedBytes += bytes; d.retainedBytes > maxRetainedBytes {
		return fmt.Errorf("more than %d MiB of templates, names and lists of pods", maxRetainedBytes>>20)
	}
	return nil
}

func (d *decoder) readAndRetain(f field) ([]byte, error) {
	if err := d.retain(f.length); err != nil {
		return nil, err
	}
	return d.read(f, nil)
}

func (d *decoder) option(message field) error {
	number := len(d.request.Options) + 1
	if number > maxOptions {
		return fmt.Errorf("more than %d options", maxOptions)
	}
	var option guard.Option
	err := d.forEachField(message.length, func(f field) error {
		switch {
		case f.is(optionPool, lengthDelimited):
			pool, err := d.readAndRetain(f)
			option.PoolID = string(pool)
			return err
		case f.is(optionNodes, protowire.VarintType):
			if option.RequestedNodes = int(int32(f.value)); option.RequestedNodes < 0 {
				return fmt.Errorf("it asks for %d nodes", option.RequestedNodes)
			}
		case f.is(optionPod, lengthDelimited), f.is(optionOldPod, lengthDelimited):
			pod, err := d.pod(f)
			if err != nil {
				return fmt.Errorf("pod %d: %w", len(option.Pods)+1, err)
			}
			if d.lastOption[pod] != number {
				d.lastOption[pod], option.Pods = number, append(option.Pods, pod)
				const indexBytes = 8
				return d.retain(indexBytes)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("option %q: %w", option.PoolID, err)
	}
	d.request.Options = append(d.request.Options, option)
	return nil
}

// pod returns the pod's index in the request.
func (d *decoder) pod(message field) (int, error) {
	d.scratch = d.scratch[:0]
	err := d.forEachField(message.length, func(f field) (err error) {
		if f.is(podMetadata, lengthDelimited) {
			err = d.copyField(f)
		} else if f.is(podStatus, lengthDelimited) {
			err = d.forEachField(f.length, d.copyCondition)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	hash := maphash.Bytes(d.seed, d.scratch)
	if index, known := d.podIndexByHash[hash]; known {
		return index, nil
	}

	index := len(d.request.Pods)
	if index == maxPods {
		return 0, fmt.Errorf("more than %d different pods", maxPods)
	}
	if len(d.scratch) == 0 {
		return 0, errors.New("it is empty")
	}
	if _, err := podLayout.measure(d.scratch); err != nil {
		return 0, fmt.Errorf("not a Pod: %w", err)
	}
	var decoded corev1.Pod
	if err := decoded.Unmarshal(d.scratch); err != nil {
		return 0, fmt.Errorf("not a Pod: %w", err)
	}
	pod := guard.PodOf(&decoded)
	d.podIndexByHash[hash], d.request.Pods, d.lastOption = index, append(d.request.Pods, pod), append(d.lastOption, 0)
	return index, d.retain(len(pod.Namespace) + len(pod.Name) + len(pod.UID) + len(pod.ResourceVersion))
}

func (d *decoder) copyField(f field) (err error) {
	d.scratch, err = d.read(f, protowire.AppendVarint(protowire.AppendVarint(d.scratch, f.tag), f.value))
	return err
}

// copyCondition copies one condition, wrapped in a status field of its own. Unmarshal
// merges those fields into one status.
func (d *decoder) copyCondition(f field) error {
	if !f.is(statusCondition, lengthDelimited) {
		return nil
	}
	size := protowire.SizeTag(statusCondition) + protowire.SizeBytes(f.length)
	d.scratch = protowire.AppendVarint(protowire.AppendTag(d.scratch, podStatus, lengthDelimited), uint64(size))
	return d.copyField(f)
}

// template stores a template without decoding it. The request has one for every pool, and
// only those of the options are needed. Some releases send each twice.
func (d *decoder) template(entry field) error {
	var pool, node []byte
	err := d.forEachField(entry.length, func(f field) (err error) {
		if f.is(entryKey, lengthDelimited) {
			pool, err = d.readAndRetain(f)
		} else if f.is(entryValue, lengthDelimited) && d.templates[string(pool)] == nil {
			node, err = d.readAndRetain(f)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the template of %q: %w", pool, err)
	}
	if len(node) > 0 {
		d.templates[string(pool)] = node
	}
	const entryBytes = 100
	return d.retain(entryBytes)
}

func (d *decoder) attachTemplates() error {
	for i, option := range d.request.Options {
		encoded, sent := d.templates[option.PoolID]
		if !sent {
			continue
		}
		node, err := d.node(encoded)
		if err != nil {
			return fmt.Errorf("the template of %q: %w", option.PoolID, err)
		}
		d.request.Options[i].AutoscalerTemplate = node
	}
	return nil
}

func (d *decoder) node(encoded []byte) (*corev1.Node, error) {
	size, err := nodeLayout.measure(encoded)
	if err != nil {
		return nil, fmt.Errorf("not a Node: %w", err)
	}
	// Options may name one pool twice, so each decoded copy counts.
	if err := cmp.Or(d.retain(size), d.ctx.Err()); err != nil {
		return nil, err
	}
	node := &corev1.Node{}
	if err := node.Unmarshal(encoded); err != nil {
		return nil, fmt.Errorf("not a Node: %w", err)
	}
	return node, nil
}
