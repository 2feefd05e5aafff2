package gcesim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// waitLimit stands in for the two minutes after which a wait returns unfinished.
const waitLimit = 50 * time.Millisecond

// change is the effect of a write that passed validation.
type change struct {
	sim.Write
	apply func(*sim.Group, *compute.Operation)
}

type operation struct {
	started compute.Operation
	// finished is set when done is closed.
	finished compute.Operation
	done     chan struct{}
}

func (o *operation) now() *compute.Operation {
	select {
	case <-o.done:
		return &o.finished
	default:
		return &o.started
	}
}

// Operations are the writes that were accepted, oldest first.
func (c *Cloud) Operations() []compute.Operation {
	c.mu.Lock()
	defer c.mu.Unlock()
	var operations []compute.Operation
	for _, o := range c.operations {
		operations = append(operations, *o.now())
	}
	return operations
}

func (c *Cloud) operation(match func(compute.Operation) bool) *operation {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.operations, func(o *operation) bool { return match(o.started) }); i >= 0 {
		return c.operations[i]
	}
	return nil
}

// write starts an operation, unless one with the same request ID has been.
func (c *Cloud) write(r request, validate func(mig) (change, *apiError)) (json.Marshaler, *apiError) {
	if requestID := r.FormValue("requestId"); requestID != "" {
		if id, err := uuid.Parse(requestID); err != nil || id == uuid.Nil {
			return nil, invalid("Invalid value for field 'requestId': '%s'", requestID)
		}
		if first := c.operation(func(o compute.Operation) bool { return o.ClientOperationId == requestID }); first != nil {
			return first.now(), nil
		}
	}
	m, err := c.find(r)
	if err != nil {
		return nil, err
	}
	m.Group = c.fleet.Group(m.Spec.Name) // Writes see the actual state, however stale reads are.
	if m.Spec.Name == "" {
		return nil, r.notFound()
	}
	valid, err := validate(m)
	if err != nil {
		return nil, err
	}
	valid.Effect = r.effect

	o, behaviour := c.start(r, m), c.behaving()
	finish := func() {
		o.finished = o.started
		o.finished.Status, o.finished.Progress = "DONE", 100
		if failure := behaviour.OperationFailure; failure != nil {
			fail(&o.finished, *failure, "The operation failed.")
		} else if !c.fleet.Apply(m.Spec.Name, valid.Write, func(group *sim.Group) { valid.apply(group, &o.finished) }) {
			fail(&o.finished, OperationFailure{Status: http.StatusNotFound, Code: "RESOURCE_NOT_FOUND"}, r.notFound().message)
		}
		close(o.done)
	}
	if behaviour.OperationDelay > 0 {
		time.AfterFunc(behaviour.OperationDelay, finish)
	} else {
		finish()
	}
	return &o.started, nil
}

func (c *Cloud) start(r request, m mig) *operation {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := fmt.Sprintf("operation-%d", len(c.operations)+1)
	o := &operation{done: make(chan struct{}), started: compute.Operation{
		Kind:              "compute#operation",
		Id:                number(name),
		Name:              name,
		SelfLink:          m.link(m.scope() + "/operations/" + name),
		TargetLink:        m.url("instanceGroupManagers"),
		OperationType:     "compute.instanceGroupManagers." + path.Base(r.URL.Path),
		ClientOperationId: r.FormValue("requestId"),
		Status:            "RUNNING",
	}}
	c.operations = append(c.operations, o)
	return o
}

func fail(operation *compute.Operation, failure OperationFailure, message string) {
	operation.HttpErrorStatusCode, operation.HttpErrorMessage = int64(failure.Status), strings.ToUpper(http.StatusText(failure.Status))
	operation.Error = &compute.OperationError{Errors: []*compute.OperationErrorErrors{{Code: failure.Code, Message: message}}}
}

func (c *Cloud) wait(r request) (json.Marshaler, *apiError) {
	o := c.operation(func(o compute.Operation) bool { return o.SelfLink+"/wait" == r.link() })
	if o == nil {
		return nil, r.notFound()
	}
	select {
	case <-o.done:
	case <-time.After(waitLimit):
	}
	return o.now(), nil
}
