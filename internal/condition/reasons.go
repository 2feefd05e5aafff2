package condition

// Reason is the kind of a condition. Reasons appear in JSON, so they never change.
type Reason string

// Why a pool is refused, which means that it is not offered to the autoscaler.
const (
	GroupNotFound    Reason = "GroupNotFound"
	GroupDeleting    Reason = "GroupDeleting"
	GroupUnsupported Reason = "GroupUnsupported"
	// ManagedElsewhere means that something else also sets the group's size or deletes its instances.
	ManagedElsewhere Reason = "ManagedElsewhere"
	OtherCluster     Reason = "OtherCluster"
	NotYetRead       Reason = "NotYetRead"
)

// Faults: nodeweir cannot read or do something, and works from what it last knew.
const (
	ListFailed        Reason = "ListFailed"
	ListForbidden     Reason = "ListForbidden"
	ReadFailed        Reason = "ReadFailed"
	ReadForbidden     Reason = "ReadForbidden"
	TemplateFailed    Reason = "TemplateFailed"
	TemplateForbidden Reason = "TemplateForbidden"
	DuplicateGroupID  Reason = "DuplicateGroupID"
	TooManyPools      Reason = "TooManyPools"
	RotationFailed    Reason = "RotationFailed"
)

// Warnings about a group or its launch configuration.
const (
	LaunchSuspended           Reason = "LaunchSuspended"
	TerminateSuspended        Reason = "TerminateSuspended"
	AZRebalanceEnabled        Reason = "AZRebalanceEnabled"
	LaunchErrorsUnknown       Reason = "LaunchErrorsUnknown"
	CanaryVersion             Reason = "CanaryVersion"
	BulkCreation              Reason = "BulkCreation"
	OptionalPermissionMissing Reason = "OptionalPermissionMissing"
	EKSUnreachable            Reason = "EKSUnreachable"
	// OutsideShippedPolicy means that the permissions in deploy/iam do not cover the group.
	OutsideShippedPolicy Reason = "OutsideShippedPolicy"
	// TemplateInputIgnored means that a tag, metadata or the like could not be used for the template.
	TemplateInputIgnored Reason = "TemplateInputIgnored"
)

// Warnings about a pool, or about the selection of pools.
const (
	IncreaseFailed    Reason = "IncreaseFailed"
	IncreaseForbidden Reason = "IncreaseForbidden"
	ScaleUpBackoff    Reason = "ScaleUpBackoff"
	OrdersAbandoned   Reason = "OrdersAbandoned"
	BoundsNarrowed    Reason = "BoundsNarrowed"
	NoMaximum         Reason = "NoMaximum"
	NodeNeverUsable   Reason = "NodeNeverUsable"
	NoGroupSelected   Reason = "NoGroupSelected"
	// GroupLost means that a group with nodes in the cluster is no longer selected.
	GroupLost     Reason = "GroupLost"
	RuleUnmatched Reason = "RuleUnmatched"
)

// Warnings about a pool's policy.
const (
	MinimumUnmet         Reason = "MinimumUnmet"
	ZoneUnreachable      Reason = "ZoneUnreachable"
	MinimumAboveMax      Reason = "MinimumAboveMax"
	MaxNodeAgeUnmet      Reason = "MaxNodeAgeUnmet"
	RotationBlocked      Reason = "RotationBlocked"
	ConsolidationBlocked Reason = "ConsolidationBlocked"
)

// Warnings that the autoscaler has bypassed the guard.
const (
	GuardNotConsulted Reason = "GuardNotConsulted"
	VetoIgnored       Reason = "VetoIgnored"
)

// Faults of nodeweir's own background tasks.
const (
	// NoPoolServed means that nodeweir cannot finish starting.
	NoPoolServed Reason = "NoPoolServed"
	// ConfigRejected means that an edit to the config file was not applied.
	ConfigRejected Reason = "ConfigRejected"
	TaskFailed     Reason = "TaskFailed"
)

// Warnings about how nodeweir is run.
const (
	TemplatesNotSaved Reason = "TemplatesNotSaved"
	RestartNeeded     Reason = "RestartNeeded"
	PolicyIgnored     Reason = "PolicyIgnored"
	PreviewIncomplete Reason = "PreviewIncomplete"
)

// Unclassified is the reason of every condition in a status that was published
// by a release without reasons. The message is all that the release said.
const Unclassified Reason = "Unclassified"
