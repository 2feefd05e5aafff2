package testenv

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync/atomic"
	"syscall"

	"k8s.io/client-go/rest"
)

// RequestMatcher selects requests to the API server.
type RequestMatcher func(*http.Request) bool

// AllRequests matches every request.
func AllRequests(*http.Request) bool { return true }

// Watches matches the watch requests that keep informers current.
func Watches(request *http.Request) bool { return request.URL.Query().Get("watch") == "true" }

// Bindings matches the scheduler's requests to bind pods.
func Bindings(request *http.Request) bool { return path.Base(request.URL.Path) == "binding" }

// RequestObserver sees a request just before the API server does, and then the status of its response, if one comes.
type RequestObserver func(*http.Request) (done func(status int))

// FaultInjector delays or fails a client's requests to the API server. The zero value lets
// everything through.
type FaultInjector struct {
	stall        atomic.Pointer[stall]
	disconnected atomic.Bool
	observer     atomic.Pointer[RequestObserver]
	// closeConnections drops the open connections of a client in another process.
	closeConnections func()
}

type stall struct {
	matches RequestMatcher
	resumed chan struct{}
}

// Stall blocks matching requests, and the responses to those already open, until resume is called.
// Nothing fails, as with a congested network or API server.
func (f *FaultInjector) Stall(matches RequestMatcher) (resume func()) {
	s := &stall{matches, make(chan struct{})}
	f.stall.Store(s)
	return func() { close(s.resumed) }
}

// Disconnect fails all requests until restore is called, as an outage does.
func (f *FaultInjector) Disconnect() (restore func()) {
	f.disconnected.Store(true)
	if f.closeConnections != nil {
		f.closeConnections()
	}
	return func() { f.disconnected.Store(false) }
}

// SetObserver reports the requests that are let through to an observer.
func (f *FaultInjector) SetObserver(observer RequestObserver) { f.observer.Store(&observer) }

func (f *FaultInjector) await(request *http.Request) {
	if s := f.stall.Load(); s != nil && s.matches(request) {
		select {
		case <-s.resumed:
		case <-request.Context().Done():
		}
	}
}

func (f *FaultInjector) wrap(next http.RoundTripper) http.RoundTripper {
	return faultyTransport{f, next}
}

type faultyTransport struct {
	injector *FaultInjector
	next     http.RoundTripper
}

func (t faultyTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.injector.await(request)
	if t.injector.disconnected.Load() {
		return nil, syscall.ECONNREFUSED
	}
	done := func(int) {}
	if observe := t.injector.observer.Load(); observe != nil {
		done = (*observe)(request)
	}
	response, err := t.next.RoundTrip(request)
	if err == nil {
		done(response.StatusCode)
		response.Body = faultyBody{response.Body, t.injector, request}
	}
	return response, err
}

type faultyBody struct {
	io.ReadCloser
	injector *FaultInjector
	request  *http.Request
}

func (b faultyBody) Read(buffer []byte) (int, error) {
	defer b.injector.await(b.request)
	return b.ReadCloser.Read(buffer)
}

// proxy serves a reverse proxy that injects the faults, for a client in another process. It
// returns a client config that points at the proxy.
func (f *FaultInjector) proxy(direct *rest.Config) (proxied *rest.Config, stop func(), err error) {
	target, err := url.Parse(direct.Host)
	if err != nil {
		return nil, nil, err
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(direct))
	if err != nil {
		return nil, nil, err
	}
	silent := log.New(io.Discard, "", 0) // Clients are killed on purpose.
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:   func(request *httputil.ProxyRequest) { request.SetURL(target) },
		Transport: f.wrap(transport),
		ErrorLog:  silent,
	})
	server.EnableHTTP2, server.Config.ErrorLog = true, silent
	server.StartTLS()
	f.closeConnections = server.CloseClientConnections

	proxied = rest.CopyConfig(direct)
	proxied.Host = server.URL
	proxied.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return proxied, func() {
		server.CloseClientConnections()
		server.Close()
	}, nil
}
