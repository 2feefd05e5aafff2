// Package awssim serves the parts of the Auto Scaling, EC2, EKS, STS and Price List
// APIs that an autoscaler uses, so that the real SDK runs against a sim.Fleet.
//
// It keeps AWS's documented paging, limits and bounds. Where AWS documents
// nothing it assumes the worse case: terminating an instance twice lowers
// the target twice.
package awssim

import (
	"fmt"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/internal/config"
)

const (
	// Region is the one region that there is.
	Region = "us-east-1"
	// DiscoveryTag is on every group.
	DiscoveryTag = "k8s.io/cluster-autoscaler/enabled"
	// AccessKey is the key that Env hands out.
	AccessKey = "AKIASIMULATED"
	// RoleAccessKey is the key of an assumed role.
	RoleAccessKey = "ASIASIMULATEDROLE"
)

// Cloud is a simulated AWS account.
type Cloud struct {
	fleet    sim.Fleet
	faults   sim.Faults
	server   *httptest.Server
	endpoint string

	mu       sync.Mutex
	setups   map[string]Setup
	prices   map[string]Price
	pageSize int
	signer   Signer

	launchAllowed atomic.Bool
	// launchMu is taken before the fleet's lock. It guards fleetTime, and launches, which is keyed by token.
	launchMu  sync.Mutex
	launches  map[string]launch
	fleetTime time.Duration
}

var _ sim.Cloud = (*Cloud)(nil)

// Setup is the AWS-only settings of a group. Each function edits the
// answer that the group's sim.Spec would give, and may be nil.
type Setup struct {
	Group func(*astypes.AutoScalingGroup)
	// Template makes the launch configuration too, which has the group's name.
	Template func(version int, data *ec2types.ResponseLaunchTemplateData)
	Image    func(*ec2types.Image)
	// Nodegroup applies to a managed group.
	Nodegroup func(*Nodegroup)
	// Activities edits the group's history, which is newest first.
	Activities func([]astypes.Activity) []astypes.Activity
}

// Signer is who signed a request, and for which region.
type Signer struct {
	AccessKey, Region string
}

// New starts an empty account on loopback.
func New() *Cloud {
	c := InMemory()
	c.server = httptest.NewServer(c)
	c.endpoint = c.server.URL
	return c
}

// InMemory returns an empty account that does not listen. It is an HTTP client
// for the SDK instead, which lets a test run on synctest's clock.
func InMemory() *Cloud {
	return &Cloud{endpoint: "http://127.0.0.1:1", setups: map[string]Setup{}, prices: listPrices(), launches: map[string]launch{}}
}

// Name is "aws".
func (*Cloud) Name() string { return "aws" }

// Fleet has the actual state of the account's groups.
func (c *Cloud) Fleet() *sim.Fleet { return &c.fleet }

// Faults interferes with the API's calls.
func (c *Cloud) Faults() *sim.Faults { return &c.faults }

// AddGroup creates an Auto Scaling group with a launch template of its own.
// Its bounds and its zones follow the fleet's Spec, and its template's version
// the fleet's Version.
func (c *Cloud) AddGroup(spec sim.Spec) string { return c.fleet.Add(spec).Name }

// SetUp replaces the named group's Setup.
func (c *Cloud) SetUp(name string, setup Setup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setups[name] = setup
}

func (c *Cloud) setup(name string) Setup {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.setups[name]
}

// ShortenPages makes every page end after size items, as AWS may at any time.
func (c *Cloud) ShortenPages(size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pageSize = size
}

// LastSigner is the signer of the latest request.
func (c *Cloud) LastSigner() Signer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.signer
}

// Selection discovers by DiscoveryTag alone, so it finds other clusters' groups too.
func (c *Cloud) Selection() aws.Config {
	return aws.Config{Region: Region, Endpoint: c.endpoint, Tags: map[string]string{DiscoveryTag: ""}}
}

// Config is Selection as a section of the config.
func (c *Cloud) Config() config.Cloud { return new(c.Selection()) }

// ConfigYAML is Config as one item of a config file's `clouds`.
func (c *Cloud) ConfigYAML() string {
	return fmt.Sprintf(`{aws: {region: %s, endpoint: %q, tags: {%s: ""}}}`, Region, c.endpoint, DiscoveryTag)
}

// Env points an SDK at the simulator, and away from any real account.
func (c *Cloud) Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + AccessKey,
		"AWS_SECRET_ACCESS_KEY=simulated",
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_CA_BUNDLE=",
		"AWS_REGION=" + Region,
		"AWS_ENDPOINT_URL=" + c.endpoint,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// BuiltInConfig is the --cloud-config that points the autoscaler's built-in AWS
// provider at the simulator. That provider ignores the endpoint in Env.
func (c *Cloud) BuiltInConfig() string {
	var ini string
	for _, service := range []string{"autoscaling", "ec2", "eks"} {
		ini += fmt.Sprintf("[ServiceOverride %[1]q]\nService = %[1]s\nURL = %[2]s\nRegion = %[3]s\nSigningRegion = %[3]s\n", service, c.endpoint, Region)
	}
	return ini
}

// Close stops listening.
func (c *Cloud) Close() {
	if c.server != nil {
		c.server.Close()
	}
}
