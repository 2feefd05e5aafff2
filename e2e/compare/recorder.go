package compare

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
)

// recorder measures a run, and writes its timeline.
type recorder struct {
	env      *testenv.Environment
	teams    []Team
	timeline io.Writer

	mu        sync.Mutex
	workloads map[string]*workloadWaits
	// states holds the timeline's latest line about each pool and workload.
	states map[string]string
	// busy is when a step was last taken or a pod last waited.
	began, sampled, busy time.Time
	lag                  time.Duration
	// writesResume is when the cloud stops refusing writes.
	writesResume time.Time
}

// workloadWaits accumulates the waits of one workload's pods.
type workloadWaits struct {
	team     string
	replicas int
	pods     []Pod
}

// scale notes that the workload wants so many replicas. New pods start as copies of first.
func (t *workloadWaits) scale(name string, replicas int, first Pod) {
	t.replicas = replicas
	for n := len(t.pods) + 1; n <= replicas; n++ {
		first.Name = fmt.Sprintf("%s #%d", name, n)
		t.pods = append(t.pods, first)
	}
}

// elapse records an interval in which only so many pods were running.
func (t *workloadWaits) elapse(elapsed time.Duration, running int) {
	for i := range t.replicas {
		pod := &t.pods[i]
		if pod.Pending = i >= running; pod.Pending {
			pod.Wait += elapsed
		}
	}
}

func newRecorder(env *testenv.Environment, teams []Team, timeline io.Writer) *recorder {
	return &recorder{env: env, teams: teams, timeline: timeline, workloads: map[string]*workloadWaits{}, states: map[string]string{}}
}

// begin starts the clock.
func (r *recorder) begin() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.began = time.Now()
	r.sampled, r.busy = r.began, r.began
	return r.began
}

// want notes a workload's new number of replicas.
func (r *recorder) want(team Team, workload string, replicas int) (isNew bool) {
	instances := 0
	for _, pool := range team.poolNames() {
		instances += r.env.Cloud.Fleet().Group(pool).Target()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if isNew = r.workloads[workload] == nil; isNew {
		r.workloads[workload] = &workloadWaits{team: team.Name}
	}
	r.workloads[workload].scale(workload, replicas, Pod{Instances: instances, WritesRefused: max(0, time.Until(r.writesResume))})
	return isNew
}

func (r *recorder) noteWritesRefused(lasts time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writesResume = time.Now().Add(lasts)
}

// note puts a step on the timeline.
func (r *recorder) note(step string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.busy = time.Now()
	r.write("STEP " + step)
}

func (r *recorder) sample() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	elapsed := now.Sub(r.sampled)
	r.sampled, r.lag = now, max(r.lag, elapsed-tick)

	for _, team := range r.teams {
		for _, pool := range team.poolNames() {
			group, nodes := r.env.Cloud.Fleet().Group(pool), len(r.env.Nodes(pool))
			r.writeChange("pool "+pool, fmt.Sprintf("target %d, nodes %d, launched %d", group.Target(), nodes, r.launches(pool)))
			// Instances join in order, so this is the first one without a Node.
			if nodes < len(group.Instances) && group.Instances[nodes].Phase == sim.Running {
				r.lag = max(r.lag, now.Sub(group.Instances[nodes].Since)-team.Boot)
			}
		}
	}
	for name, waits := range r.workloads {
		running := len(slices.DeleteFunc(r.env.Pods(name), func(pod *corev1.Pod) bool {
			return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
		}))
		waits.elapse(elapsed, running)
		if running < waits.replicas {
			r.busy = now
		}
		r.writeChange("workload "+name, fmt.Sprintf("%d of %d running", running, waits.replicas))
	}
}

// launches counts the instances that a pool has started in the run.
func (r *recorder) launches(pool string) int {
	count := 0
	for _, launch := range r.env.Cloud.Fleet().Group(pool).Launches {
		if launch.Failure == nil && launch.At.After(r.began) {
			count++
		}
	}
	return count
}

func (r *recorder) writeChange(subject, state string) {
	if r.states[subject] != state {
		r.states[subject] = state
		r.write(subject + ": " + state)
	}
}

// write gives the time of day too, which is what the programs' logs go by.
func (r *recorder) write(line string) {
	fmt.Fprintf(r.timeline, "%s %6s  %s\n", time.Now().Format(time.TimeOnly), seconds(time.Since(r.began)), line)
}

func (r *recorder) quietFor() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sampled.Sub(r.busy)
}

func (r *recorder) outcome() Outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	outcome := Outcome{Teams: map[string]Result{}, Lag: r.lag}
	for _, team := range r.teams {
		var result Result
		for _, pool := range team.poolNames() {
			result.Launches += r.launches(pool)
		}
		for _, name := range slices.Sorted(maps.Keys(r.workloads)) {
			if waits := r.workloads[name]; waits.team == team.Name {
				result.Pods = append(result.Pods, waits.pods...)
			}
		}
		outcome.Teams[team.Name] = result
	}
	return outcome
}
