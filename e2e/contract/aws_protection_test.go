package contract

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// clusterStore is a cloud.Store that stands for the cluster, which outlives each process.
type clusterStore struct {
	mu    sync.Mutex
	texts map[string]string
	err   error
}

func newClusterStore(err error) *clusterStore {
	return &clusterStore{texts: map[string]string{}, err: err}
}

func (s *clusterStore) Load(_ context.Context, key string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.texts[key], s.err
}

func (s *clusterStore) Update(_ context.Context, key string, change func(string) string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	if s.texts[key] = change(s.texts[key]); s.texts[key] == "" {
		delete(s.texts, key)
	}
	return nil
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

func (a *awsAccount) startProcess(t *testing.T, selection aws.Config, store cloud.Store) *awsProcess {
	t.Helper()
	p := &awsProcess{account: a.Cloud}
	p.Cloud = require.Value(aws.New(t.Context(), selection, slog.New(slog.DiscardHandler), sdkconfig.WithHTTPClient(p)))(t)
	p.RecordProtectionIn(store)
	return p
}

// cancelBesideTheirs has a process protect one machine beside another that is
// protected already. It returns the latter.
func (a *awsAccount) cancelBesideTheirs(t *testing.T, p *awsProcess) (g cloud.Group, theirs []string) {
	t.Helper()
	g = a.addStalledGroup(t)
	a.update(g, func(group *sim.Group) { group.Instances[0].Protected = true })
	theirs = a.protected(g)
	require.NoError(t, p.Cancel(t.Context(), require.Value(p.Read(t.Context(), g.ID))(t), 2, nil))
	a.wantProtected(t, g, theirs[0], a.Fleet().Group(g.Name).Instances[1].Name)
	return g, theirs
}

func (a *awsAccount) wantProtected(t *testing.T, g cloud.Group, want ...string) {
	t.Helper()
	if got := a.protected(g); !slices.Equal(got, want) {
		t.Fatalf("protected: %q, want %q", got, want)
	}
}

func TestAWSProtectionIsRemovedAfterARestart(t *testing.T) {
	for name, edit := range map[string]func(*aws.Config){
		"with the same config":             func(*aws.Config) {},
		"that no longer selects the group": func(selection *aws.Config) { selection.Tags = map[string]string{"other": ""} },
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				store, selection := newClusterStore(nil), a.Selection()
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

// The key and the JSON are what earlier releases wrote.
func TestAWSProtectionRecordedByAnEarlierReleaseIsRemoved(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Size: 1})
		a.update(g, func(group *sim.Group) { group.Instances[0].Protected = true })
		store := newClusterStore(nil)
		store.texts["scale-in-protection"] = fmt.Sprintf(`{%q:{"region":%q,"group":%q,"instanceIDs":[%q],"until":%q}}`,
			g.Scope+"/"+g.Name, awssim.Region, g.Name, a.protected(g)[0], time.Now().Add(-time.Second).Format(time.RFC3339))

		subject{Cloud: a.startProcess(t, a.Selection(), store)}.list(t)
		if a.wantProtected(t, g); len(store.texts) > 0 {
			t.Errorf("the record is still %v", store.texts)
		}
	})
}

// After an edit of `clouds`, nothing calls the Cloud that set the protection.
func TestAWSProtectionIsRemovedWithNoFurtherCall(t *testing.T) {
	for name, err := range map[string]error{"recorded": nil, "while the cluster is unreachable": errors.New("unreachable")} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				g, theirs := a.cancelBesideTheirs(t, a.startProcess(t, a.Selection(), newClusterStore(err)))
				time.Sleep(31 * time.Second)
				a.wantProtected(t, g, theirs...)
			})
		})
	}
}

func TestAWSProtectionThatIsDeniedLeavesNoRecord(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		store := newClusterStore(nil)
		p, g := a.startProcess(t, a.Selection(), store), a.addStalledGroup(t)
		a.forbid(awsProtect)
		require.NoError(t, p.Cancel(t.Context(), g, 2, nil))
		if len(store.texts) > 0 {
			t.Errorf("recorded %v", store.texts)
		}
	})
}

func TestAWSProtectionOfTheSameNameInAnotherAccountIsLeft(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		store := newClusterStore(nil)
		first := a.startProcess(t, a.Selection(), store)
		g, _ := a.cancelBesideTheirs(t, first)
		all := a.protected(g)
		first.killed.Store(true)

		a.SetUp(g.Name, awssim.Setup{Group: func(asg *astypes.AutoScalingGroup) {
			asg.AutoScalingGroupARN = new("arn:aws:autoscaling:us-east-1:222222222222:autoScalingGroup:1:autoScalingGroupName/workers")
		}})
		second := subject{Cloud: a.startProcess(t, a.Selection(), store)}
		time.Sleep(25 * time.Hour)
		second.list(t)
		if a.wantProtected(t, g, all...); len(store.texts) > 0 {
			t.Errorf("a day later the record is still %v", store.texts)
		}
	})
}

func TestAWSCheckOfATerminationLeavesProtectionAsItWas(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Size: 2})
		a.update(g, func(group *sim.Group) { group.Instances[0].Protected = true })
		theirs := a.protected(g)
		a.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Fail})
		for _, instance := range g.Instances {
			wantError(t, a.Delete(t.Context(), g, []string{instance.ID}, nil), cloud.ErrNotApplied)
		}
		a.wantProtected(t, g, theirs...)

		a.forbid(awsProtect)
		wantError(t, a.Delete(t.Context(), g, []string{g.Instances[0].ID}, nil), cloud.ErrOutcomeUnknown)
	})
}
