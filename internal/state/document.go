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

// These errors say why a Document cannot be loaded or saved. The API server's own
// errors are wrapped, so apierrors.IsForbidden and the like work on them.
var (
	// ErrAbsent means that nothing has been saved.
	ErrAbsent = errors.New("not found")
	// ErrDamaged means that the content cannot be decoded. Save replaces it.
	ErrDamaged = errors.New("damaged")
	// ErrNewerFormat means that a later release wrote the document. Save does not
	// replace it, unless the document is derived.
	ErrNewerFormat = errors.New("written by a newer nodeweir")
	// ErrMigration means that an earlier release wrote the document, and a step of
	// its migration is missing or has failed. Save treats it like ErrNewerFormat.
	ErrMigration = errors.New("cannot be migrated")
	// ErrTooLarge means that the value does not fit a ConfigMap.
	ErrTooLarge = errors.New("larger than the 1 MiB that a ConfigMap holds")
)

const (
	formatKey  = "format"
	contentKey = "content.json.gz"

	maxCompressed = corev1.MaxSecretSize - 1024
	// maxUncompressed is far above any real document, and far below the gigabyte
	// that a full ConfigMap could expand to.
	maxUncompressed = 64 << 20
)

// Schema names a document and says how it is stored.
type Schema struct {
	// Name is the ConfigMap's.
	Name string
	// Format is the version that this release writes. Raise it only for a change
	// that an older release would misread, which an added field is not.
	Format int
	// Migrations has a step for every format below Format, keyed by the format
	// that the step reads.
	Migrations map[int]Migration
	// Derived is set if the value is computed from scratch for each Save. Nothing is
	// then lost by replacing a format that cannot be read, as after a rollback.
	Derived bool
}

// A Migration converts a document's JSON from one format to the next.
type Migration func(content json.RawMessage) (json.RawMessage, error)

// Document is one value, kept as gzipped JSON in a ConfigMap of its own.
type Document[T any] struct {
	configMaps typedcorev1.ConfigMapInterface
	namespace  string
	schema     Schema
}

// NewDocument returns the document in a namespace.
func NewDocument[T any](client kubernetes.Interface, namespace string, schema Schema) *Document[T] {
	return &Document[T]{configMaps: client.CoreV1().ConfigMaps(namespace), namespace: namespace, schema: schema}
}

// Load reads the value that was saved last. It migrates an older format in
// memory only, so an older release can read the ConfigMap until the next Save.
func (d *Document[T]) Load(ctx context.Context) (T, error) {
	var zero T
	stored, err := d.configMaps.Get(ctx, d.schema.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = ErrAbsent
	}
	if err != nil {
		return zero, d.wrap(err)
	}
	value, err := d.decode(stored)
	if err != nil {
		return zero, d.wrap(err)
	}
	return value, nil
}

// Save replaces the value. Labels, annotations and keys that others put on the
// ConfigMap stay.
func (d *Document[T]) Save(ctx context.Context, value T) error {
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	if err := errors.Join(json.NewEncoder(compressor).Encode(value), compressor.Close()); err != nil {
		return d.wrap(err)
	}
	if compressed.Len() > maxCompressed {
		return d.wrap(ErrTooLarge)
	}
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, raced, func() error { return d.write(ctx, compressed.Bytes()) }); err != nil {
		return d.wrap(err)
	}
	return nil
}

func (d *Document[T]) write(ctx context.Context, content []byte) error {
	stored, err := d.configMaps.Get(ctx, d.schema.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = d.configMaps.Create(ctx, d.withContent(&corev1.ConfigMap{ObjectMeta: objectMeta(d.schema.Name)}, content), metav1.CreateOptions{})
		return err
	}
	if err != nil {
		return err
	}
	if !d.schema.Derived && stored.Data[formatKey] != strconv.Itoa(d.schema.Format) {
		// Content in another format may be replaced only if Load can return it.
		if _, err := d.decode(stored); errors.Is(err, ErrNewerFormat) || errors.Is(err, ErrMigration) {
			return err
		}
	}
	_, err = d.configMaps.Update(ctx, d.withContent(stored, content), metav1.UpdateOptions{})
	return err
}

func (d *Document[T]) withContent(c *corev1.ConfigMap, content []byte) *corev1.ConfigMap {
	if c.Data == nil {
		c.Data = map[string]string{}
	}
	if c.BinaryData == nil {
		c.BinaryData = map[string][]byte{}
	}
	c.Data[formatKey] = strconv.Itoa(d.schema.Format)
	c.BinaryData[contentKey] = content
	return c
}

func (d *Document[T]) decode(stored *corev1.ConfigMap) (value T, err error) {
	// An operator may create the ConfigMap empty, so that nodeweir needs no permission to create it.
	if len(stored.Data)+len(stored.BinaryData) == 0 {
		return value, ErrAbsent
	}
	format, err := strconv.Atoi(stored.Data[formatKey])
	if err != nil || format < 1 {
		return value, fmt.Errorf("%w: it has no valid format number", ErrDamaged)
	}
	if format > d.schema.Format {
		return value, fmt.Errorf("%w: it has format %d, and this release reads up to %d; %s", ErrNewerFormat, format, d.schema.Format, d.newerFormatFix())
	}
	content, err := decompress(stored.BinaryData[contentKey])
	if err != nil {
		return value, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if format < d.schema.Format {
		if err := d.migrate(content, format, &value); err != nil {
			return value, fmt.Errorf("%w from format %d to %d: %w; report this as a bug, and roll back meanwhile", ErrMigration, format, d.schema.Format, err)
		}
	} else if err := json.Unmarshal(content, &value); err != nil {
		return value, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return value, nil
}

// migrate applies each step from the given format on, and decodes the result.
func (d *Document[T]) migrate(content json.RawMessage, format int, into *T) (err error) {
	for ; format < d.schema.Format; format++ {
		step := d.schema.Migrations[format]
		if step == nil {
			return fmt.Errorf("there is no step for format %d", format)
		}
		if content, err = step(content); err != nil {
			return fmt.Errorf("the step for format %d failed: %w", format, err)
		}
	}
	return json.Unmarshal(content, into)
}

func decompress(compressed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	// Reading to the end is what verifies the checksum.
	return io.ReadAll(io.LimitReader(reader, maxUncompressed))
}

func (d *Document[T]) newerFormatFix() string {
	if d.schema.Derived {
		return "use the release that is installed, or after a rollback wait a minute for it to be rewritten"
	}
	return fmt.Sprintf("upgrade again, or discard its content with: kubectl -n %s delete configmap %s", d.namespace, d.schema.Name)
}

func (d *Document[T]) wrap(err error) error { return wrap(d.namespace, d.schema.Name, err) }
