package cloud

// MaxDirectLaunch is the most instances that one DirectLaunchRequest may ask for.
const MaxDirectLaunch = 100

// DirectLaunchRequest asks for instances in one zone.
type DirectLaunchRequest struct {
	// Token makes the request idempotent: a repeat gets the first result, and launches nothing.
	Token string
	// Zone is one of the group's DirectLaunchZones.
	Zone  string
	Count int
}

// DirectLaunchResult is the cloud's answer to a DirectLaunchRequest.
type DirectLaunchResult struct {
	// Instances have each raised the target by one.
	Instances []Instance
	// Failure is set if they are fewer than were asked for. The cloud does not retry the rest.
	Failure *LaunchError
	// Throttled reports that the Failure says nothing about the zone. The rest may be
	// asked for again, with a new token.
	Throttled bool
}

// LiveByZone counts the live instances in each zone.
func LiveByZone(instances []Instance) map[string]int {
	sizes := map[string]int{}
	for _, instance := range instances {
		if instance.State.Live() {
			sizes[instance.Zone]++
		}
	}
	return sizes
}
