package gcesim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// method is one method of the API, named and routed as in its discovery document.
type method struct {
	name, verb, path string
	// parameters are those that the simulator understands. It rejects any other,
	// so that no test passes on one that was ignored.
	parameters []string
	serve      func(request) (json.Marshaler, *apiError)
}

func (m method) writes() bool { return slices.Contains(m.parameters, "requestId") }

func (c *Cloud) methods() []method {
	paging, write := []string{"maxResults", "pageToken"}, []string{"requestId"}
	methods := []method{
		{"instanceGroupManagers.aggregatedList", "GET", "aggregated/instanceGroupManagers", paging, c.listManagers},
		{"instanceTemplates.get", "GET", "global/instanceTemplates/{name}", nil, c.getTemplate},
		{"regionInstanceTemplates.get", "GET", "regions/{region}/instanceTemplates/{name}", nil, c.getTemplate},
		{"machineTypes.get", "GET", "zones/{zone}/machineTypes/{name}", nil, c.getMachineType},
	}
	for _, api := range []struct{ scope, managers, autoscalers, operations string }{
		{"zones/{zone}", "instanceGroupManagers", "autoscalers", "zoneOperations"},
		{"regions/{region}", "regionInstanceGroupManagers", "regionAutoscalers", "regionOperations"},
	} {
		manager := api.scope + "/instanceGroupManagers/{name}"
		methods = append(methods,
			method{api.managers + ".get", "GET", manager, nil, c.getManager},
			method{api.managers + ".listManagedInstances", "POST", manager + "/listManagedInstances", paging, c.listMembers},
			method{api.managers + ".resize", "POST", manager + "/resize", []string{"requestId", "size"}, c.resize},
			method{api.managers + ".createInstances", "POST", manager + "/createInstances", write, c.createInstances},
			method{api.managers + ".deleteInstances", "POST", manager + "/deleteInstances", write, c.deleteInstances},
			method{api.autoscalers + ".get", "GET", api.scope + "/autoscalers/{name}", nil, c.getAutoscaler},
			method{api.operations + ".wait", "POST", api.scope + "/operations/{name}/wait", nil, c.wait},
		)
	}
	return methods
}

func (c *Cloud) handler() http.Handler {
	mux := http.NewServeMux()
	route := func(prefix string, m method) {
		mux.HandleFunc(m.verb+" "+prefix+m.path, func(w http.ResponseWriter, r *http.Request) {
			body, err := c.call(m, request{Request: r})
			w.Header().Set("Content-Type", "application/json; charset=UTF-8")
			if err != nil {
				w.WriteHeader(err.status)
				body = err
			}
			_ = json.NewEncoder(w).Encode(body) // The client may have left.
		})
	}
	for _, m := range c.methods() {
		route("/compute/v1/projects/{project}/", m)
	}
	route("/v1/", method{ListSKUs, "GET", "services/6F81-5844-456A/skus", []string{"currencyCode", "fields", "pageToken"}, c.listSKUs})
	for key, value := range map[string]string{"project/project-id": Project, "instance/zone": "projects/1234567890/zones/" + Zone} {
		mux.HandleFunc("GET /computeMetadata/v1/"+key, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Metadata-Flavor", "Google")
			_, _ = fmt.Fprint(w, value)
		})
	}
	return mux
}

// RoundTrip serves a request without a network, for tests in virtual time.
func (c *Cloud) RoundTrip(r *http.Request) (response *http.Response, err error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	defer func() {
		switch cause := recover(); cause {
		case nil:
		case http.ErrAbortHandler:
			err = syscall.ECONNRESET
		default:
			panic(cause)
		}
	}()
	recorder := httptest.NewRecorder()
	c.server.Config.Handler.ServeHTTP(recorder, r.Clone(r.Context()))
	return recorder.Result(), nil
}

func (c *Cloud) call(m method, r request) (json.Marshaler, *apiError) {
	r.effect = c.faults.Intercept(sim.Call{Operation: m.name, Write: m.writes()})
	switch {
	case r.effect == sim.Throttle:
		return nil, &apiError{http.StatusForbidden, "rateLimitExceeded", "Rate Limit Exceeded"}
	case r.effect == sim.Forbid:
		return nil, &apiError{http.StatusForbidden, "forbidden", "Required permission for 'compute." + m.name + "'"}
	case r.effect == sim.Fail, slices.Contains(c.behaving().Unreachable, r.location()):
		if m.writes() {
			c.fleet.Fail(r.PathValue("name"))
		}
		return nil, &apiError{http.StatusServiceUnavailable, "backendError", "Internal error. Please try again."}
	}
	for parameter := range r.URL.Query() {
		if parameter != "alt" && parameter != "prettyPrint" && !slices.Contains(m.parameters, parameter) {
			return nil, invalid("The simulator does not understand the parameter %q", parameter)
		}
	}
	body, err := m.serve(r)
	if r.effect == sim.LoseReply {
		panic(http.ErrAbortHandler)
	}
	return body, err
}

// request is a call, and what a fault does to it.
type request struct {
	*http.Request
	effect sim.Effect
}

func (r request) location() string { return r.PathValue("zone") + r.PathValue("region") }

// link is the URL by which the API knows what was asked for.
func (r request) link() string { return apiURL + strings.TrimPrefix(r.URL.Path, "/compute/v1/") }

func (r request) notFound() *apiError {
	return &apiError{http.StatusNotFound, "notFound", fmt.Sprintf("The resource '%s' was not found", strings.TrimPrefix(r.link(), apiURL))}
}

// page cuts out the items that the request asks for, and names the next page.
func page[T any](r request, size int, items []T) ([]T, string, *apiError) {
	asked, _ := strconv.Atoi(r.FormValue("maxResults"))
	for _, limit := range []int{asked, 500} {
		if limit > 0 && (size == 0 || limit < size) {
			size = limit
		}
	}
	start, err := strconv.ParseUint(r.FormValue("pageToken"), 10, 31)
	if err != nil && r.FormValue("pageToken") != "" {
		return nil, "", invalid("Invalid value for field 'pageToken'")
	}
	items = items[min(int(start), len(items)):]
	if len(items) <= size {
		return items, "", nil
	}
	return items[:size], strconv.Itoa(int(start) + size), nil
}

// apiError is an error response, in the API's envelope.
type apiError struct {
	status          int
	reason, message string
}

func invalid(format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, "invalid", fmt.Sprintf(format, args...)}
}

// MarshalJSON implements json.Marshaler.
func (e *apiError) MarshalJSON() ([]byte, error) {
	item := map[string]string{"domain": "global", "reason": e.reason, "message": e.message}
	return json.Marshal(map[string]any{"error": map[string]any{"code": e.status, "message": e.message, "errors": []any{item}}})
}
