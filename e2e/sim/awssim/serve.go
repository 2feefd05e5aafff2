package awssim

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"syscall"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// protocol is how one service words its answers.
type protocol struct {
	encode            func(action string, result any) []byte
	encodeError       func(*apiError) []byte
	contentType       string
	throttled, denied apiError
}

// apiError is an error response, as AWS would give it.
type apiError struct {
	status        int
	code, message string
}

func badRequest(code, format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

// operation serves one action. Its result is a struct for the protocol to encode.
type operation struct {
	protocol *protocol
	write    bool
	serve    func(*Cloud, query) (any, *apiError)
}

var operations = map[string]operation{
	"DescribeAutoScalingGroups":                {&queryProtocol, false, (*Cloud).describeGroups},
	"DescribeLaunchConfigurations":             {&queryProtocol, false, (*Cloud).describeLaunchConfigurations},
	"DescribeScalingActivities":                {&queryProtocol, false, (*Cloud).describeActivities},
	launchAction:                               {&queryProtocol, true, (*Cloud).launchInstances},
	"SetDesiredCapacity":                       {&queryProtocol, true, (*Cloud).setDesiredCapacity},
	"SetInstanceProtection":                    {&queryProtocol, false, (*Cloud).setInstanceProtection},
	"TerminateInstanceInAutoScalingGroup":      {&queryProtocol, true, (*Cloud).terminateInstance},
	"AssumeRole":                               {&queryProtocol, false, (*Cloud).assumeRole},
	"DescribeImages":                           {&ec2Protocol, false, (*Cloud).describeImages},
	"DescribeInstanceTypes":                    {&ec2Protocol, false, (*Cloud).describeInstanceTypes},
	"DescribeLaunchTemplateVersions":           {&ec2Protocol, false, (*Cloud).describeTemplateVersions},
	"GetInstanceTypesFromInstanceRequirements": {&ec2Protocol, false, (*Cloud).matchInstanceTypes},
	"DescribeSpotPriceHistory":                 {&ec2Protocol, false, (*Cloud).describeSpotPrices},
	"GetProducts":                              {&jsonProtocol, false, (*Cloud).getProducts},
	"DescribeNodegroup":                        {&restProtocol, false, (*Cloud).describeNodegroup},
}

var credentialScope = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/`)

// ServeHTTP answers one request to any of the services.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if delivered := c.answer(w, r); !delivered {
		panic(http.ErrAbortHandler)
	}
}

// Do is ServeHTTP without a network.
func (c *Cloud) Do(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	recorder := httptest.NewRecorder()
	if delivered := c.answer(recorder, r); !delivered {
		return nil, &url.Error{Op: r.Method, URL: r.URL.String(), Err: &net.OpError{Op: "read", Err: syscall.ECONNRESET}}
	}
	return recorder.Result(), nil
}

func (c *Cloud) answer(w http.ResponseWriter, r *http.Request) (delivered bool) {
	q := parseQuery(r)
	action := q.Get("Action")
	op, known := operations[action]
	if !known {
		queryProtocol.writeError(w, badRequest("InvalidAction", "The action %s is not valid for this web service.", action))
		return true
	}
	scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization"))
	if scope == nil {
		op.protocol.writeError(w, &apiError{http.StatusForbidden, "MissingAuthenticationToken", "The request is not signed."})
		return true
	}
	c.mu.Lock()
	c.signer = Signer{AccessKey: scope[1], Region: scope[2]}
	c.mu.Unlock()

	if action == launchAction && !c.launchAllowed.Load() {
		op.protocol.writeError(w, &op.protocol.denied)
		return true
	}

	var result any
	var apiErr *apiError
	q.effect = c.faults.Intercept(sim.Call{Operation: action, Write: op.write})
	switch q.effect {
	case sim.Throttle:
		apiErr = &op.protocol.throttled
	case sim.Forbid:
		apiErr = &op.protocol.denied
	case sim.Fail:
		if op.write {
			c.fleet.Fail(q.Get("AutoScalingGroupName"))
		}
		apiErr = &apiError{http.StatusInternalServerError, "InternalFailure", "The request failed for an unknown reason."}
	case sim.Proceed, sim.LoseReply:
		result, apiErr = op.serve(c, q)
	}

	switch {
	case q.effect == sim.LoseReply:
		return false
	case apiErr != nil:
		op.protocol.writeError(w, apiErr)
	default:
		op.protocol.reply(w, http.StatusOK, op.protocol.encode(action, result))
	}
	return true
}

func (p *protocol) writeError(w http.ResponseWriter, apiErr *apiError) {
	p.reply(w, apiErr.status, p.encodeError(apiErr))
}

func (p *protocol) reply(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", p.contentType)
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
