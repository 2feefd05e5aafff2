package contract

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// holdStore stands for the cluster, which outlives each process.
type holdStore struct {
	mu    sync.Mutex
	holds aws.Holds
	err   error
}

func (s *holdStore) Load(context.Context) (aws.Holds, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.holds), s.err
}

func (s *holdStore) Update(_ context.Context, change func(aws.Holds)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		change(s.holds)
	}
	return s.err
}

// awsProcess is a nodeweir whose calls stop reaching AWS once it is killed.
type awsProcess struct {
	*aws.Cloud
	account *awssim.Cloud
	killed  atomic.Bool
}

func (p *awsProcess) Do(r *http.Request) (*http.Response, error) {
	if p.killed.Load() {
		return nil, errors.New("killed")
	}
	return p.account.Do(r)
}

func (a *awsAccount) startProcess(t *testing.T, selection config.AWS, store aws.HoldStore) *awsProcess {
	t.Helper()
	p := &awsProcess{account: a.Cloud}
	p.Cloud = require.Value(aws.New(t.Context(), selection, slog.New(slog.DiscardHandler), sdkconfig.WithHTTPClient(p)))(t)
	p.KeepHoldsIn(store)
	return p
}

// cancelBesideTheirs has a process protect one machine beside another that is
// protected already. It returns the latter.
func (a *awsAccount) cancelBesideTheirs(t *testing.T, p *awsProcess) (g cloud.Group, theirs []string) {
	t.Helper()
	g = a.addStalledGroup(t)
	a.update(g, func(group *sim.Group) { group.Instances[0].Protected = true })
	theirs = a.protected(g)
	require.NoError(t, p.Cancel(t.Context(), require.Value(p.Read(t.Context(), g.ID))(t), 2))
	a.wantProtected(t, g, theirs[0], a.Fleet().Group(g.Name).Instances[1].Name)
	return g, theirs
}

func (a *awsAccount) wantProtected(t *testing.T, g cloud.Group, want ...string) {
	t.Helper()
	if got := a.protected(g); !slices.Equal(got, want) {
		t.Fatalf("protected: %q, want %q", got, want)
	}
}

func TestAWSProtectionIsLiftedAfterARestart(t *testing.T) {
	for name, edit := range map[string]func(*config.AWS){
		"with the same config":             func(*config.AWS) {},
		"that no longer selects the group": func(selection *config.AWS) { selection.Tags = map[string]string{"other": ""} },
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				store, selection := &holdStore{holds: aws.Holds{}}, *a.Config().AWS
				first := a.startProcess(t, selection, store)
				g, theirs := a.cancelBesideTheirs(t, first)
				all := a.protected(g)
				first.killed.Store(true)

				edit(&selection)
				second := subject{Cloud: a.startProcess(t, selection, store)}
				second.list(t)
				a.wantProtected(t, g, all...)
				time.Sleep(time.Minute)
				second.list(t)
				a.wantProtected(t, g, theirs...)

				// Whoever protects that machine from now on is someone else.
				a.update(g, func(group *sim.Group) { group.Instances[1].Protected = true })
				second.list(t)
				a.wantProtected(t, g, all...)
			})
		})
	}
}

// After an edit of `clouds`, nothing calls the Cloud that set the protection.
func TestAWSProtectionIsLiftedWithNoFurtherCall(t *testing.T) {
	for name, err := range map[string]error{"recorded": nil, "while the cluster is unreachable": errors.New("unreachable")} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				g, theirs := a.cancelBesideTheirs(t, a.startProcess(t, *a.Config().AWS, &holdStore{holds: aws.Holds{}, err: err}))
				time.Sleep(31 * time.Second)
				a.wantProtected(t, g, theirs...)
			})
		})
	}
}

func TestAWSProtectionThatIsDeniedLeavesNoRecord(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		store := &holdStore{holds: aws.Holds{}}
		p, g := a.startProcess(t, *a.Config().AWS, store), a.addStalledGroup(t)
		a.forbid(awsProtect)
		require.NoError(t, p.Cancel(t.Context(), g, 2))
		if len(store.holds) > 0 {
			t.Errorf("recorded %v", store.holds)
		}
	})
}

func TestAWSProtectionOfANamesakeInAnotherAccountIsLeft(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		store := &holdStore{holds: aws.Holds{}}
		first := a.startProcess(t, *a.Config().AWS, store)
		g, _ := a.cancelBesideTheirs(t, first)
		all := a.protected(g)
		first.killed.Store(true)

		a.SetUp(g.Name, awssim.Setup{Group: func(asg *astypes.AutoScalingGroup) {
			asg.AutoScalingGroupARN = new("arn:aws:autoscaling:us-east-1:222222222222:autoScalingGroup:1:autoScalingGroupName/workers")
		}})
		second := subject{Cloud: a.startProcess(t, *a.Config().AWS, store)}
		time.Sleep(25 * time.Hour)
		second.list(t)
		if a.wantProtected(t, g, all...); len(store.holds) > 0 {
			t.Errorf("a day later the record is still %v", store.holds)
		}
	})
}

func TestAWSProbeOfATerminationLeavesProtectionAsItWas(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Size: 2})
		a.update(g, func(group *sim.Group) { group.Instances[0].Protected = true })
		theirs := a.protected(g)
		a.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Fail})
		for _, instance := range g.Instances {
			wantError(t, a.Delete(t.Context(), g, []string{instance.ID}), cloud.ErrNotApplied)
		}
		a.wantProtected(t, g, theirs...)

		a.forbid(awsProtect)
		wantError(t, a.Delete(t.Context(), g, []string{g.Instances[0].ID}), cloud.ErrOutcomeUnknown)
	})
}
