package contract

import (
	"cmp"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	sdkconfig "github.com/aws/aws-sdk-go-v2/config"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

func TestAWSContract(t *testing.T) {
	runContract(t, func(t *testing.T) subject {
		account := awssim.New()
		t.Cleanup(account.Close)
		setEnv(t, account.Env())
		c, err := aws.New(t.Context(), account.Selection(), slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		return subject{Cloud: c, addGroup: account.AddGroup, sim: account}
	})
}

// awsAccount is the aws package in front of a simulated account, on a virtual clock.
type awsAccount struct {
	subject
	*awssim.Cloud
	logs *awsLog
}

// inAWS runs a test in a synctest bubble, where backoffs and delays take no time.
func inAWS(t *testing.T, test func(*testing.T, *awsAccount)) {
	t.Helper()
	simulator := awssim.InMemory()
	setEnv(t, simulator.Env())
	synctest.Test(t, func(t *testing.T) {
		a := &awsAccount{subject: subject{addGroup: simulator.AddGroup, sim: simulator}, Cloud: simulator, logs: &awsLog{}}
		a.connect(t, simulator.Selection())
		test(t, a)
	})
}

// connect starts the aws package afresh, as a restart does.
func (a *awsAccount) connect(t *testing.T, selection aws.Config, options ...func(*sdkconfig.LoadOptions) error) {
	t.Helper()
	c, err := aws.New(t.Context(), selection, slog.New(slog.NewTextHandler(a.logs, nil)), append(options, sdkconfig.WithHTTPClient(a.Cloud))...)
	require.NoError(t, err)
	a.subject.Cloud = c
}

// addWith is add for a group with traits that only AWS has.
func (a *awsAccount) addWith(t *testing.T, spec sim.Spec, setup awssim.Setup) cloud.Group {
	t.Helper()
	spec.Name = cmp.Or(spec.Name, "workers")
	a.SetUp(spec.Name, setup)
	return a.add(t, spec)
}

func (a *awsAccount) calls(operations ...string) int {
	return a.Faults().Calls(sim.Operation(operations...))
}

// before runs an event just ahead of the next call of an operation.
func (a *awsAccount) before(operation string, event func()) {
	a.Faults().Inject(sim.Fault{Match: sim.Operation(operation), Times: 1, Before: event})
}

func (a *awsAccount) forbid(operations ...string) (removeFault func()) {
	return a.Faults().Inject(sim.Fault{Match: sim.Operation(operations...), Effect: sim.Forbid})
}

type awsLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *awsLog) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *awsLog) count(fragment string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), fragment)
}
