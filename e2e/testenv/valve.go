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

// RequestMatcher picks requests to the API server.
type RequestMatcher func(*http.Request) bool

// AllRequests is all traffic.
func AllRequests(*http.Request) bool { return true }

// Watches is the traffic that keeps informers current.
func Watches(request *http.Request) bool { return request.URL.Query().Get("watch") == "true" }

// Bindings is the scheduler's placing of pods.
func Bindings(request *http.Request) bool { return path.Base(request.URL.Path) == "binding" }

// FaultInjector can hold up a client's traffic without failing it, as a congested
// network or API server does. The zero value is open.
type FaultInjector struct {
	stall atomic.Pointer[stall]
	cut   atomic.Bool
	// hangUp drops the open connections of a client in another process.
	hangUp func()
}

type stall struct {
	traffic RequestMatcher
	over    chan struct{}
}

// Stall holds new requests, and the replies to open ones, until resume is called.
func (v *FaultInjector) Stall(traffic RequestMatcher) (resume func()) {
	s := &stall{traffic, make(chan struct{})}
	v.stall.Store(s)
	return func() { close(s.over) }
}

// Disconnect fails all traffic until restore is called, as an outage does.
func (v *FaultInjector) Disconnect() (restore func()) {
	v.cut.Store(true)
	if v.hangUp != nil {
		v.hangUp()
	}
	return func() { v.cut.Store(false) }
}

func (v *FaultInjector) await(request *http.Request) {
	if s := v.stall.Load(); s != nil && s.traffic(request) {
		select {
		case <-s.over:
		case <-request.Context().Done():
		}
	}
}

func (v *FaultInjector) wrap(next http.RoundTripper) http.RoundTripper {
	return valvedTransport{v, next}
}

type valvedTransport struct {
	valve *FaultInjector
	next  http.RoundTripper
}

func (t valvedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.valve.await(request)
	if t.valve.cut.Load() {
		return nil, syscall.ECONNREFUSED
	}
	response, err := t.next.RoundTrip(request)
	if err == nil {
		response.Body = valvedBody{response.Body, t.valve, request}
	}
	return response, err
}

type valvedBody struct {
	io.ReadCloser
	valve   *FaultInjector
	request *http.Request
}

func (b valvedBody) Read(buffer []byte) (int, error) {
	defer b.valve.await(b.request)
	return b.ReadCloser.Read(buffer)
}

// proxy puts the valve in front of an API server, for a client in another
// process. It returns the config that leads through it.
func (v *FaultInjector) proxy(direct *rest.Config) (proxied *rest.Config, stop func(), err error) {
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
		Transport: v.wrap(transport),
		ErrorLog:  silent,
	})
	server.EnableHTTP2, server.Config.ErrorLog = true, silent
	server.StartTLS()
	v.hangUp = server.CloseClientConnections

	proxied = rest.CopyConfig(direct)
	proxied.Host = server.URL
	proxied.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return proxied, func() {
		server.CloseClientConnections()
		server.Close()
	}, nil
}
