package doctor

import (
	"regexp"

	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// The checks that weigh what nodeweir has itself noticed.
const (
	cloudRightsCheck = "cloud-rights"
	poolsCheck       = "pools"
	rebalanceCheck   = "az-rebalance"
)

// A symptom is a kind of message in nodeweir's status.
type symptom struct {
	form        *regexp.Regexp
	check       string
	severity    Severity
	effect, fix string
	// process, if set, makes the fix a command that switches an AWS scaling process.
	process string
	// providers marks trouble that holds scaling up only if nodeweir is the provider.
	providers bool
}

// starting knows a message by nodeweir's own first words. Further on it may
// quote a cause or a name, which could look like any other message.
func starting(pattern string) *regexp.Regexp { return regexp.MustCompile("(?s)^" + pattern) }

const (
	grantCloudRight = "grant that to nodeweir's cloud identity; deploy/iam has complete policies"
	mendCause       = "mend the cause given"
)

var (
	anything      = starting("")
	failedListing = starting("listing ")
	// forbidden is a cause, anywhere in the rest of a message.
	forbidden = ".*" + cloud.ErrForbidden.Error()
)

// The first symptom that matches applies, and the last of each list matches anything.
var (
	faultSymptoms = []symptom{
		{form: starting(status.ConfigRefused), check: poolsCheck, severity: Warning,
			effect: "the edit has no effect, and may keep nodeweir's next start from serving any pool", fix: mendCause + ", or undo the edit"},
		{form: starting(status.NoPoolServed), check: poolsCheck, severity: Blocks, providers: true,
			effect: "no pool grows or shrinks", fix: mendCause},
		{form: starting(forbidden), check: cloudRightsCheck, severity: Blocks, providers: true,
			effect: "what nodeweir cannot read, it cannot scale", fix: grantCloudRight},
		{form: failedListing, check: poolsCheck, severity: Blocks, providers: true,
			effect: "what nodeweir cannot read, it cannot scale", fix: "if this lasts, check nodeweir's cloud credentials, region and network"},
		{form: anything, check: poolsCheck, severity: Warning,
			effect: "nodeweir works from what it last knew", fix: mendCause + "; nodeweir keeps trying"},
	}
	warningSymptoms = []symptom{
		{form: starting(`\S+ is not permitted, so `), check: cloudRightsCheck, severity: Warning,
			effect: "pools scale, but on poorer knowledge", fix: grantCloudRight},
		{form: starting("the last increase failed" + forbidden), check: cloudRightsCheck, severity: Blocks,
			effect: "the pool cannot grow", fix: grantCloudRight},
		{form: starting("the last increase failed"), check: poolsCheck, severity: Blocks,
			effect: "the autoscaler leaves the pool alone for 5 to 30 minutes after each failure", fix: mendCause + "; this clears with the next increase that works"},
		{form: starting("its last node never became usable"), check: poolsCheck, severity: Blocks,
			effect: "pods that need what its nodes lack get no node from the pool", fix: "mend the nodes, or declare what they have in the pool's template"},
		{form: starting("the minimum of .* is not being met"), check: poolsCheck, severity: Blocks,
			effect: "the pool has fewer nodes than its policy asks for", fix: mendCause},
		{form: starting("the group's Launch process is suspended"), check: poolsCheck, severity: Blocks,
			effect: "the nodes that are ordered never come", fix: "resume", process: "Launch"},
		{form: starting("the group's Terminate process is suspended"), check: poolsCheck, severity: Wastes,
			effect: "drained nodes may keep running", fix: "resume", process: "Terminate"},
		{form: starting("after a scale-down .* AZRebalance"), check: rebalanceCheck, severity: Wastes,
			effect: "pods are killed without a drain, and nodes are launched that no pod asked for", fix: "suspend", process: "AZRebalance"},
		{form: starting("no group is selected"), check: poolsCheck, severity: Blocks, providers: true,
			effect: "nothing can be scaled", fix: "check the region, tags, names and prefixes that nodeweir selects by"},
		{form: anything, check: poolsCheck, severity: Warning,
			effect: "scaling may not go as intended", fix: "mend the group or nodeweir's config as the message says"},
	}

	refused = symptom{check: poolsCheck, severity: Blocks, providers: true,
		effect: "the autoscaler is not told of the pool, which neither grows nor shrinks", fix: mendCause + ", or leave the group out of nodeweir's selection"}
	launchesFail = symptom{check: poolsCheck, severity: Blocks,
		effect: "the pool does not grow, and pods that fit no other stay pending", fix: mendCause + ", or add a pool of another type or zone for the same pods"}
)
