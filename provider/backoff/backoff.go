// Package backoff follows the pools that the autoscaler does not grow because a scale-up has
// failed. The autoscaler cancels the failed order, so the cloud soon shows nothing wrong,
// and the only record is in the autoscaler's status ConfigMap.
package backoff

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/cluster-autoscaler/pkg/clusterstate/api"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// timeLayout is ConfigMapLastUpdateFormat in the autoscaler's clusterstate/utils.
	timeLayout = "2006-01-02 15:04:05.999999999 -0700 MST"
	// staleAfter is the age at which a status is taken to be that of an autoscaler that has stopped.
	staleAfter = 5 * time.Minute
	// slack allows for a few of the autoscaler's loops between an event and its status.
	slack = 30 * time.Second
)

// Durations are the autoscaler's --initial-node-group-backoff-duration,
// --max-node-group-backoff-duration and --node-group-backoff-reset-timeout.
type Durations struct{ Initial, Max, Reset time.Duration }

// Defaults are the autoscaler's.
var Defaults = Durations{Initial: 5 * time.Minute, Max: 30 * time.Minute, Reset: 3 * time.Hour}

// Tracker holds the pools' backoffs. It is safe for concurrent use.
type Tracker struct {
	pools func() []*pool.Pool

	mu     sync.Mutex
	byPool map[string]*poolBackoff
}

// poolBackoff is a pool's latest backoff. It is kept after its end, because it sets the length of the next.
type poolBackoff struct {
	active bool
	// listedSince is when the status began to list the pool as in backoff. That stays the same if the next
	// scale-up fails within one loop, so it may be earlier than start, which is this backoff's.
	listedSince, start time.Time
	length             time.Duration
	cause              string
}

func (p *poolBackoff) end() time.Time { return p.start.Add(p.length) }

// startNext repeats the autoscaler's arithmetic (utils/backoff/exponential_backoff.go, Backoff),
// because its status does not say when a backoff ends.
func (p *poolBackoff) startNext(at time.Time, d Durations) {
	if p.length == 0 || at.Sub(p.start) > d.Reset {
		p.length = d.Initial
	} else {
		p.length = min(2*p.length, d.Max)
	}
	p.start = at
}

// New returns a Tracker that knows of no backoff.
func New(pools func() []*pool.Pool) *Tracker {
	return &Tracker{pools: pools, byPool: map[string]*poolBackoff{}}
}

// Observe takes in the text of the autoscaler's status, which is empty if there is none.
func (t *Tracker) Observe(text string, d Durations, now time.Time) error {
	listed, written, err := parse(text, now)
	pools := t.pools()
	inBackoff := map[string]api.NodeGroupScaleUpCondition{}
	for _, group := range listed {
		if id, found := poolID(pools, group.Name); found {
			inBackoff[id] = group.ScaleUp
		}
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byPool, func(id string, p *poolBackoff) bool {
		if _, stays := inBackoff[id]; stays {
			return false
		}
		// A backoff that ends early shows that the autoscaler has restarted, and forgotten it.
		early := p.active && now.Before(p.end().Add(-slack))
		p.active = false
		return early || now.Sub(p.start) > d.Reset
	})
	for id, scaleUp := range inBackoff {
		if t.byPool[id] == nil {
			t.byPool[id] = &poolBackoff{}
		}
		t.byPool[id].update(scaleUp, written, d)
	}
	return err
}

func (p *poolBackoff) update(scaleUp api.NodeGroupScaleUpCondition, written time.Time, d Durations) {
	// The autoscaler gives no times for a group that has no instance.
	if since := scaleUp.LastTransitionTime.Time; !p.active || since.After(p.listedSince) {
		if since.IsZero() {
			since = written
		}
		p.active, p.listedSince = true, since
		p.startNext(since, d)
	}
	for p.length > 0 && written.After(p.end().Add(slack)) {
		p.startNext(p.end(), d)
	}
	p.cause = strings.Trim(scaleUp.BackoffInfo.ErrorCode+": "+scaleUp.BackoffInfo.ErrorMessage, ": ")
}

// parse returns the groups that are in backoff, and when the status was written.
func parse(text string, now time.Time) (_ []api.NodeGroupStatus, written time.Time, err error) {
	// The status of many groups is slow to parse, and usually has no backoff.
	if !strings.Contains(text, string(api.ClusterAutoscalerBackoff)) {
		return nil, written, nil
	}
	var parsed api.ClusterAutoscalerStatus
	if err = yaml.Unmarshal([]byte(text), &parsed); err == nil {
		written, err = time.Parse(timeLayout, parsed.Time)
	}
	if err != nil {
		return nil, written, fmt.Errorf("the autoscaler's status is in an unknown format: %w", err)
	}
	if now.Sub(written) > staleAfter {
		return nil, written, nil
	}
	return slices.DeleteFunc(parsed.NodeGroups, func(g api.NodeGroupStatus) bool { return g.ScaleUp.Status != api.ClusterAutoscalerBackoff }), written, nil
}

// poolID also knows a group by the name or URL that a built-in provider gives it, if only one pool has that name.
func poolID(pools []*pool.Pool, group string) (id string, found bool) {
	named := 0
	for _, p := range pools {
		if p.ID == group {
			return p.ID, true
		}
		if p.Name == group || p.Name == path.Base(group) {
			id, named = p.ID, named+1
		}
	}
	return id, named == 1
}

// Of returns the pool's backoff, or nil.
func (t *Tracker) Of(poolID string) *status.Backoff {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.byPool[poolID]
	if p == nil || !p.active {
		return nil
	}
	return &status.Backoff{Cause: p.cause, Since: p.listedSince.UTC().Truncate(time.Second), NextTry: p.end().UTC().Truncate(time.Second)}
}
