package large

import (
	"encoding/binary"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"slices"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// Object is any Kubernetes object.
type Object interface {
	runtime.Object
	metav1.Object
}

// Server lists and watches some kinds of object from memory, across all
// namespaces and regardless of selectors. Other requests go to a fallback handler.
type Server struct {
	server   *httptest.Server
	fallback http.Handler

	mu      sync.Mutex
	changed chan struct{}
	version int
	kinds   map[string]*kind
}

type kind struct {
	gvk     schema.GroupVersionKind
	objects map[types.UID]Object
	history []event
	// listed is the listing that is being read page by page.
	listed   []Object
	listedAt int
}

type event struct {
	change  watch.EventType
	object  Object
	version int
}

var serializer = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

// NewServer serves, on loopback, the kind of each example object.
func NewServer(fallback http.Handler, examples ...Object) *Server {
	s := &Server{fallback: fallback, changed: make(chan struct{}), version: 1, kinds: map[string]*kind{}}
	for _, example := range examples {
		gvk, resource := kindAndResource(example)
		s.kinds[resource] = &kind{gvk: gvk, objects: map[types.UID]Object{}}
	}
	s.server = httptest.NewServer(s)
	return s
}

func kindAndResource(object Object) (schema.GroupVersionKind, string) {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil {
		panic(err)
	}
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	return kinds[0], resource.Resource
}

// Config returns a client config for the server.
func (s *Server) Config() *rest.Config {
	return &rest.Config{Host: s.server.URL, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf}}
}

// Close ends the server and its watches.
func (s *Server) Close() {
	s.server.CloseClientConnections()
	s.server.Close()
}

// Add creates objects. It sets their resource versions, and does not copy them.
func Add[T Object](s *Server, objects ...T) {
	for _, object := range objects {
		s.record(watch.Added, object)
	}
}

// Delete removes an object.
func (s *Server) Delete(object Object) { s.record(watch.Deleted, object.DeepCopyObject().(Object)) }

func (s *Server) record(change watch.EventType, object Object) {
	gvk, resource := kindAndResource(object)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	object.SetResourceVersion(strconv.Itoa(s.version))
	object.GetObjectKind().SetGroupVersionKind(gvk)
	k := s.kinds[resource]
	if k.objects[object.GetUID()] = object; change == watch.Deleted {
		delete(k.objects, object.GetUID())
	}
	k.history = append(k.history, event{change, object, s.version})
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	k := s.kinds[path.Base(r.URL.Path)]
	if k == nil || r.Method != http.MethodGet {
		s.fallback.ServeHTTP(w, r)
		return
	}
	query := r.URL.Query()
	if query.Get("watch") != "true" {
		s.list(w, k, query)
		return
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	after, _ := strconv.Atoi(query.Get("resourceVersion"))
	if query.Get("sendInitialEvents") == "true" {
		var objects []Object
		objects, after = s.current(k)
		for _, object := range objects {
			send(w, watch.Added, object)
		}
		end := k.empty("").(Object)
		end.SetResourceVersion(strconv.Itoa(after))
		end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		send(w, watch.Bookmark, end)
	}
	s.streamEvents(w, r, k, after)
}

func (s *Server) current(k *kind) ([]Object, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(k.objects)), s.version
}

// list keeps one listing for each kind, so only one client at a time may read it in pages.
func (s *Server) list(w http.ResponseWriter, k *kind, query url.Values) {
	first, _ := strconv.Atoi(query.Get("continue"))
	limit, _ := strconv.Atoi(query.Get("limit"))
	if first == 0 {
		k.listed, k.listedAt = s.current(k)
	}
	objects, list := k.listed[first:], k.empty("List")
	list.(metav1.ListInterface).SetResourceVersion(strconv.Itoa(k.listedAt))
	if limit > 0 && limit < len(objects) {
		objects = objects[:limit]
		list.(metav1.ListInterface).SetContinue(strconv.Itoa(first + limit))
	}
	items := make([]runtime.Object, len(objects))
	for i, object := range objects {
		items[i] = object
	}
	if err := meta.SetList(list, items); err != nil {
		panic(err)
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	_ = serializer.Encode(list, w) // The client reports a broken connection.
}

func (s *Server) streamEvents(w http.ResponseWriter, r *http.Request, k *kind, after int) {
	for {
		s.mu.Lock()
		history, changed := k.history, s.changed
		s.mu.Unlock()
		next, _ := slices.BinarySearchFunc(history, after+1, func(e event, version int) int { return e.version - version })
		for _, e := range history[next:] {
			send(w, e.change, e.object)
			after = e.version
		}
		w.(http.Flusher).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}

func (k *kind) empty(suffix string) runtime.Object {
	gvk := k.gvk.GroupVersion().WithKind(k.gvk.Kind + suffix)
	object, err := scheme.Scheme.New(gvk)
	if err != nil {
		panic(err)
	}
	object.GetObjectKind().SetGroupVersionKind(gvk)
	return object
}

func send(w io.Writer, change watch.EventType, object Object) {
	raw, err := runtime.Encode(serializer, object)
	if err != nil {
		panic(err)
	}
	frame, _ := (&metav1.WatchEvent{Type: string(change), Object: runtime.RawExtension{Raw: raw}}).Marshal()
	// The client reports a broken connection.
	_, _ = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
}
