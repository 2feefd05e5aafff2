package state

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
)

// Why a Document cannot be loaded or saved. The API server's own errors are
// wrapped, so apierrors.IsForbidden and its like see them.
var (
	// ErrAbsent means that nothing has been saved in this format.
	ErrAbsent = errors.New("not there")
	// ErrDamaged means that the content cannot be read. Save replaces it.
	ErrDamaged = errors.New("damaged")
	// ErrNewerFormat means that a later release wrote it. Save leaves it alone,
	// unless the document is derived.
	ErrNewerFormat = errors.New("written by a newer nodeweir")
	// ErrTooLarge means that the value does not fit a ConfigMap.
	ErrTooLarge = errors.New("larger than the 1 MiB that a ConfigMap holds")
)

const (
	formatKey  = "format"
	contentKey = "content.json.gz"

	maxPacked = corev1.MaxSecretSize - 1024
	// maxUnpacked is far above any real document, and far below the gigabyte
	// that a full ConfigMap could unpack to.
	maxUnpacked = 64 << 20
)

// Document is one value, kept as gzipped JSON in a ConfigMap of its own.
type Document[T any] struct {
	configMaps      typedcorev1.ConfigMapInterface
	namespace, name string
	format          int
	derived         bool
}

// NewDocument names a document. Format rises when T changes in a way that an
// older release would misread.
func NewDocument[T any](client kubernetes.Interface, namespace, name string, format int) *Document[T] {
	return &Document[T]{configMaps: client.CoreV1().ConfigMaps(namespace), namespace: namespace, name: name, format: format}
}

// NewDerivedDocument names a document that is worked out anew for each Save.
// Nothing is lost by saving over a newer format, as is needed after a rollback.
func NewDerivedDocument[T any](client kubernetes.Interface, namespace, name string, format int) *Document[T] {
	d := NewDocument[T](client, namespace, name, format)
	d.derived = true
	return d
}

// Load reads the value that was saved last.
func (d *Document[T]) Load(ctx context.Context) (T, error) {
	var value, zero T
	stored, err := d.configMaps.Get(ctx, d.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = ErrAbsent
	}
	if err == nil {
		err = d.checkFormat(stored)
	}
	if err != nil {
		return zero, d.describe(err)
	}

	unpacked, err := gzip.NewReader(bytes.NewReader(stored.BinaryData[contentKey]))
	var content []byte
	if err == nil {
		// Reading to the end is what verifies the checksum.
		content, err = io.ReadAll(io.LimitReader(unpacked, maxUnpacked))
	}
	if err == nil {
		err = json.Unmarshal(content, &value)
	}
	if err != nil {
		return zero, d.describe(fmt.Errorf("%w: %w", ErrDamaged, err))
	}
	return value, nil
}

// Save replaces the value. Labels, annotations and keys that others put on the
// ConfigMap stay.
func (d *Document[T]) Save(ctx context.Context, value T) error {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(packer).Encode(value), packer.Close()); err != nil {
		return d.describe(err)
	}
	if packed.Len() > maxPacked {
		return d.describe(ErrTooLarge)
	}
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, raced, func() error { return d.write(ctx, packed.Bytes()) }); err != nil {
		return d.describe(err)
	}
	return nil
}

func (d *Document[T]) write(ctx context.Context, content []byte) error {
	stored, err := d.configMaps.Get(ctx, d.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = d.configMaps.Create(ctx, d.filled(&corev1.ConfigMap{ObjectMeta: objectMeta(d.name)}, content), metav1.CreateOptions{})
		return err
	}
	if err != nil {
		return err
	}
	if err := d.checkFormat(stored); errors.Is(err, ErrNewerFormat) && !d.derived {
		return err
	}
	_, err = d.configMaps.Update(ctx, d.filled(stored, content), metav1.UpdateOptions{})
	return err
}

func (d *Document[T]) filled(c *corev1.ConfigMap, content []byte) *corev1.ConfigMap {
	if c.Data == nil {
		c.Data = map[string]string{}
	}
	if c.BinaryData == nil {
		c.BinaryData = map[string][]byte{}
	}
	c.Data[formatKey] = strconv.Itoa(d.format)
	c.BinaryData[contentKey] = content
	return c
}

func (d *Document[T]) checkFormat(stored *corev1.ConfigMap) error {
	// An operator may create it empty, so as not to grant the right to create.
	if len(stored.Data)+len(stored.BinaryData) == 0 {
		return ErrAbsent
	}
	format, err := strconv.Atoi(stored.Data[formatKey])
	switch {
	case err != nil:
		return fmt.Errorf("%w: it has no format number", ErrDamaged)
	case format > d.format:
		return fmt.Errorf("%w: format %d, where this one reads %d; %s", ErrNewerFormat, format, d.format, d.newerFormatRemedy())
	case format < d.format:
		return fmt.Errorf("%w in format %d, only in %d", ErrAbsent, d.format, format)
	}
	return nil
}

func (d *Document[T]) newerFormatRemedy() string {
	if d.derived {
		return "use the release that is installed, or after a rollback wait a minute for it to be rewritten"
	}
	return fmt.Sprintf("upgrade again, or start afresh with: kubectl -n %s delete configmap %s", d.namespace, d.name)
}

func (d *Document[T]) describe(err error) error {
	return fmt.Errorf("ConfigMap %s/%s: %w", d.namespace, d.name, err)
}
