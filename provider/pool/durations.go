package pool

import "time"

// The autoscaler's own timing, from its config/flags/flags.go unless noted.
const (
	// AutoscalerBackoff is how long the autoscaler first avoids a pool after any
	// error from an increase (--initial-node-group-backoff-duration).
	AutoscalerBackoff = 5 * time.Minute
	// autoscalerMaxBackoff is --max-node-group-backoff-duration.
	autoscalerMaxBackoff = 30 * time.Minute
	// autoscalerProvisionTime is how long an instance may take to become a Node
	// before the autoscaler deletes it (--max-node-provision-time).
	autoscalerProvisionTime = 15 * time.Minute
	// autoscalerDeadline is the grpc_timeout that nodeweir gives the autoscaler.
	autoscalerDeadline = 30 * time.Second
	// builtinCacheAge is how long the built-in providers cache a group's size
	// (refreshInterval in aws_manager.go and gce_manager.go).
	builtinCacheAge = time.Minute
)

// What is assumed of a cloud.
const (
	// maxReadLag is how long a write may take to show in reads.
	maxReadLag = 2 * time.Minute
	// usualReadLag is how far reads usually lag. So once one read shows a write, later ones may still lack it for as long.
	usualReadLag = 10 * time.Second
	// clockSkew is how far a cloud's clock may trail ours.
	clockSkew = 2 * time.Second
	// launchBurstWindow is how long after one successful launch more are likely.
	launchBurstWindow = 30 * time.Second
	// suspendedAfter is how long a group may fail to launch before AWS suspends its processes
	// (https://docs.aws.amazon.com/autoscaling/ec2/userguide/as-suspend-resume-processes.html).
	suspendedAfter = 24 * time.Hour
)

// Reads.
const (
	// publishInterval is how often Run publishes what it has read and starts the reads that are due.
	publishInterval = 250 * time.Millisecond
	// listInterval is over a minute so that listings and lookups of machine specs together
	// come to about one call a minute in a quiet cluster.
	listInterval = 80 * time.Second
	// readTimeout bounds one listing or read, with its pages and retries.
	readTimeout = 30 * time.Second
	// fastPollInterval is how often a pool that is changing is read.
	fastPollInterval = 2 * time.Second
	// minReadSpacing stretches fastPollInterval when many pools of a cloud are changing,
	// so that together they stay under five reads a second.
	minReadSpacing = time.Second / 5
	// pollSoonFor is how long a pool is read every fastPollInterval after PollSoon or a failed write.
	pollSoonFor = 30 * time.Second
	// instanceReadInterval is how often a quiet group is read where listings lack
	// instances: the cloud can replace one between two listings and leave no trace.
	instanceReadInterval = 30 * time.Minute
	// machineSpecInterval is how often an unchanged group's machine spec is looked up,
	// unless the cloud says when it expires.
	machineSpecInterval = 2 * time.Hour
	// pendingPodMachineSpecInterval is how often RefreshMachineSpecs looks one up. The built-in provider
	// reads each EKS node group every 6 minutes, whether or not a pod is waiting.
	pendingPodMachineSpecInterval = 3 * time.Minute
	// maxMachineBackoff is the longest wait after a lookup has failed.
	maxMachineBackoff = 5 * time.Minute
)

// Writes.
const (
	// writeTimeout bounds three things, each separately: one call that changes a group, the reads
	// and resends that follow a lost reply, and the retries of failed attempts.
	writeTimeout = 2 * time.Minute
	// rereadInterval is the pause between the reads of a cancellation that waits until it is safe.
	rereadInterval = time.Second
	// shutdownGrace is how long Run waits for the writes that are under way.
	shutdownGrace = 10 * time.Second
	// replyMargin is the time left for an answer to reach a caller with a deadline.
	replyMargin = 500 * time.Millisecond
	// optionalReadTimeout is how long an increase waits for a read that it can do without.
	optionalReadTimeout = 3 * time.Second
	// relistAfter is how long an increase may take before its cloud is listed, so
	// that by the deadline it is known whether other pools are affected.
	relistAfter = autoscalerDeadline / 3
	// maxStateAge is how old a pool's state may be for an increase without a read.
	maxStateAge = 3 * time.Minute
	// abandonTimeout is how long a group must fail to fill its orders before they are cancelled
	// rather than abandoned. By then a launch during the write is unlikely.
	abandonTimeout = time.Hour
)

// How long things are remembered.
const (
	// increaseFailureTTL outlasts the autoscaler's backoff, so that a failed
	// increase is still known when the autoscaler next tries the pool.
	increaseFailureTTL = 2 * autoscalerMaxBackoff
	// joinTimeout is how long an instance may take to become a Node before it suggests
	// another cluster's group. The group must be refused before the autoscaler deletes it.
	joinTimeout = autoscalerProvisionTime * 2 / 3
	// departedTTL is how long deleting an instance that has left its group still succeeds.
	departedTTL = time.Hour
	// launchErrorMaxAge is how old a launch error may be at startup and still be reported.
	launchErrorMaxAge = 5 * time.Minute
)

// Each line fails to compile if its difference is negative.
const (
	// Otherwise seeing a write in a read would prolong the time for which it overrides reads.
	_ = uint64(maxReadLag - usualReadLag)
	// Reads have time to decide a write whose reply was lost.
	_ = uint64(writeTimeout - usualReadLag - readTimeout)
	// Fast polling after a failed write outlasts the usual lag of reads.
	_ = uint64(pollSoonFor - usualReadLag - fastPollInterval)
	// An increase that gives up on its read is sent before it counts as slow.
	_ = uint64(relistAfter - optionalReadTimeout)
	// A pool that was due for a listing can be increased without a read for at
	// least as long as a built-in provider would use its cache.
	_ = uint64(maxStateAge - listInterval - builtinCacheAge)
	// An instance that appears just after a listing is still judged before the autoscaler deletes it.
	_ = uint64(autoscalerProvisionTime - joinTimeout - listInterval)
	// The autoscaler gives up on an order while it can still be abandoned.
	_ = uint64(abandonTimeout - autoscalerProvisionTime)
	// Abandoned orders are cancelled before they get their group suspended.
	_ = uint64(suspendedAfter - abandonTimeout)
	// A deleted instance is known for as long as a stale read can list it.
	_ = uint64(departedTTL - maxReadLag)
)
