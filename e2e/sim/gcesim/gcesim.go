// Package gcesim serves the part of the Compute Engine API that nodeweir uses, the Cloud Billing
// Catalog and a metadata server, in front of a simulated fleet.
//
// A group with one zone is zonal, and one with several is regional. Calls are
// known to sim.Faults by the API's own names, such as "instanceGroupManagers.resize".
package gcesim

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"google.golang.org/api/cloudbilling/v1"
	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/gce"
	"github.com/nodeweir/nodeweir/internal/config"
)

// Where AddGroup puts groups. The metadata server reports Project and Zone.
const (
	Project = "acme"
	Region  = "us-central1"
	Zone    = Region + "-a"
)

const apiURL = "https://www.googleapis.com/compute/v1/"

// Cloud is a simulated Compute Engine.
type Cloud struct {
	server *httptest.Server
	fleet  sim.Fleet
	faults sim.Faults

	mu           sync.Mutex
	behaviour    Behaviour
	groups       map[string]Group
	templates    map[string]*compute.InstanceProperties
	machineTypes map[string]compute.MachineType
	operations   []*operation
	skus         []*cloudbilling.Sku
}

var _ sim.Cloud = (*Cloud)(nil)

// Behaviour is how the API as a whole acts.
type Behaviour struct {
	// PageSize lowers the 500 items of a page.
	PageSize int
	// Unreachable are zones and regions that listings leave out and calls fail in.
	Unreachable []string
	// Silent makes a partial listing warn without saying what it left out.
	Silent bool
	// OperationDelay is the time from a write to its taking effect.
	OperationDelay time.Duration
	// OperationFailure, while set, fails each new operation with no effect.
	OperationFailure *OperationFailure
}

// OperationFailure is the error of an operation that is DONE.
type OperationFailure struct {
	Status int
	Code   string
}

// Group is what Compute Engine knows of a group beyond its sim.Spec. Each
// function, if set, edits what the API reports.
type Group struct {
	// Project is the package's Project by default.
	Project string
	// AutoscalerMode attaches a GCE autoscaler.
	AutoscalerMode string
	Manager        func(*compute.InstanceGroupManager)
	Template       func(*compute.InstanceProperties)
	Member         func(*compute.ManagedInstance)
}

// New starts a simulator on loopback.
func New() *Cloud {
	c := &Cloud{groups: map[string]Group{}, templates: map[string]*compute.InstanceProperties{}, machineTypes: map[string]compute.MachineType{}}
	for _, cpus := range []int64{2, 4, 8} {
		c.AddMachineType(compute.MachineType{Name: standardType(int(cpus)), GuestCpus: cpus, MemoryMb: cpus * 4096, Architecture: "X86_64"})
	}
	c.addListPrices()
	c.server = httptest.NewServer(c.handler())
	return c
}

// Name is "gce".
func (c *Cloud) Name() string { return "gce" }

// Fleet has the actual state of the groups.
func (c *Cloud) Fleet() *sim.Fleet { return &c.fleet }

// Faults interferes with calls to the Compute API, and counts them.
func (c *Cloud) Faults() *sim.Faults { return &c.faults }

// Close stops the server.
func (c *Cloud) Close() { c.server.Close() }

// AddGroup creates a managed instance group and its template.
func (c *Cloud) AddGroup(spec sim.Spec) string { return c.AddCustomGroup(spec, Group{}) }

// AddCustomGroup is AddGroup with traits that only Compute Engine has.
func (c *Cloud) AddCustomGroup(spec sim.Spec, traits Group) string {
	c.Customize(spec.Name, traits)
	return c.mig(sim.Group{Spec: c.fleet.Add(spec)}).url("instanceGroups")
}

// Customize replaces the traits of a group. Real templates never change, so
// raise the group's Version along with a new Template.
func (c *Cloud) Customize(name string, traits Group) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.groups[name] = traits
}

// Behave replaces the API's behaviour.
func (c *Cloud) Behave(behaviour Behaviour) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.behaviour = behaviour
}

// AddTemplate creates a template for a Manager function to refer to, and returns
// its URL. The scope is "global" or "regions/REGION".
func (c *Cloud) AddTemplate(scope, name string, properties *compute.InstanceProperties) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	url := apiURL + "projects/" + Project + "/" + scope + "/instanceTemplates/" + name
	c.templates[url] = properties
	return url
}

// AddMachineType offers a type in its Zone, or in every zone if it has none.
func (c *Cloud) AddMachineType(machineType compute.MachineType) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machineTypes[machineType.Name] = machineType
}

// Selection selects the groups of Project, also those added later, by their first letter.
func (c *Cloud) Selection() gce.Config {
	return gce.Config{Project: Project, Locations: []string{Region}, Endpoint: c.server.URL, NamePrefixes: firstLetters()}
}

// Config is Selection as a section of the config.
func (c *Cloud) Config() config.Cloud { return new(c.Selection()) }

// ConfigYAML is Config as one item of a config file's `clouds`.
func (c *Cloud) ConfigYAML() string {
	return fmt.Sprintf(`{gce: {project: %s, locations: [%s], endpoint: %q, namePrefix: ["%s"]}}`, Project, Region, c.server.URL, strings.Join(firstLetters(), `", "`))
}

func firstLetters() []string { return strings.Split("abcdefghijklmnopqrstuvwxyz", "") }

// Env points the client libraries at this simulator's metadata server.
func (c *Cloud) Env() []string {
	return []string{"GCE_METADATA_HOST=" + c.server.Listener.Addr().String()}
}

func (c *Cloud) behaving() Behaviour {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.behaviour
}
