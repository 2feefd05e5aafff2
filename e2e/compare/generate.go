package compare

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

const (
	// scanInterval is the autoscaler's default scan interval.
	scanInterval = 10 * time.Second
	// leaseDuration is the autoscaler's default too.
	leaseDuration = 15 * time.Second
	// observeFor is how long a run goes on after a pod could have started. A pod that never starts
	// is measured as this much late, so it must exceed maxNoise.
	observeFor = 100 * time.Second
	// minDuration gives a pool of useless nodes the time to be emptied and tried again.
	minDuration = 4 * time.Minute

	spotNotice   = "aws-node-termination-handler/spot-itn"
	daemonSetCPU = "100m"
)

// podCPU is the request that fits 1, 2 or 3 pods on a node, whether by its nominal or its real
// size, and with or without the DaemonSet.
var podCPU = map[int]string{1: "1500m", 2: "800m", 3: "550m"}

// generator builds a case. Its random source is the seed's alone.
type generator struct {
	*rand.Rand
	Case
	// needs are the times at which pods come to need an instance.
	needs []time.Duration
	// noFaultsUntil is when all the nodes that a later step changes have joined. A delay before
	// then could let one side's nodes escape that step.
	noFaultsUntil time.Duration
}

// Generate returns a seed's case: two or three teams with one profile each, and at most one cloud
// error and one restart, timed for when instances are needed.
func Generate(seed int64) Case {
	g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), Case: Case{Seed: seed, Duration: minDuration}}
	g.Observing, g.DaemonSet = g.chance(15), g.chance(50)
	g.UnneededTime = pick(g, 0, 0, 30*time.Second, 90*time.Second)
	for _, name := range []string{"red", "green", "blue"}[:2+g.IntN(2)] {
		team := g.newTeam(name)
		pick(g, g.teamProfiles()...)(&team)
		g.Teams = append(g.Teams, team)
	}

	g.needs = slices.DeleteFunc(g.needs, func(at time.Duration) bool { return at < g.noFaultsUntil })
	var readsFailUntil time.Duration
	if g.chance(45) {
		readsFailUntil = g.addCloudError(pick(g, g.needs...))
	}
	// A restart comes after the order, rather than racing it. The built-in
	// provider exits if it cannot read the cloud as it starts.
	if at := pick(g, g.needs...) + g.between(14, 35); g.chance(45) && at > readsFailUntil {
		g.addRestart(at)
	}
	slices.SortStableFunc(g.Steps, func(a, b Step) int { return cmp.Compare(a.At, b.At) })
	return g.Case
}

func (g *generator) newTeam(name string) Team {
	team := Team{
		Name: name, PodsPerNode: 1, Boot: g.between(10, 25),
		Fallback: g.chance(35), Managed: g.chance(25), Dedicated: g.chance(20), SecondProfile: g.chance(25),
	}
	if !team.Fallback {
		team.PodsPerNode = pick(g, 1, 1, 2, 3)
	}
	team.PodCPU = podCPU[team.PodsPerNode]
	return team
}

// A teamProfile fills in the rest of a team, and adds its steps.
type teamProfile func(*Team)

// teamProfiles are those that suit the case's scale-down. One listed twice is twice as likely.
func (g *generator) teamProfiles() []teamProfile {
	teamProfiles := []teamProfile{g.growth, g.soldOut, g.lateDaemonSet, g.impaired, g.spotLoss}
	if g.UnneededTime != 0 {
		teamProfiles = append(teamProfiles, g.neededAgain, g.neededAgain)
	}
	// A scale-down that is quicker than a late feature would remove nodes as they
	// start, which the default ten minutes never does.
	if g.UnneededTime == 0 || g.UnneededTime > time.Minute {
		teamProfiles = append(teamProfiles, g.delayedFeature, g.delayedFeature, g.missingFeature)
	}
	return teamProfiles
}

// growth is ordinary work, in one or two waves.
func (g *generator) growth(t *Team) {
	t.Nodes = g.IntN(3)
	g.waves(*t)
}

// delayedFeature has new nodes Ready for a while before they can take the pods.
func (g *generator) delayedFeature(t *Team) {
	t.Feature, t.Declared, t.FallbackDelayed = pick(g, taint, taint, label, device), g.chance(50), g.chance(70)
	t.Delay = g.between(20, 150)
	if g.UnneededTime != 0 {
		t.Delay = g.between(20, 60)
	}
	// Only a node can show that the pods would ever fit.
	if t.Declared == (t.Feature == taint) || g.chance(25) {
		t.Nodes = 1 + g.IntN(2)
	}
	g.waves(*t)
}

// missingFeature has the main pool's new nodes never become usable.
func (g *generator) missingFeature(t *Team) {
	t.Feature, t.Delay = pick(g, taint, label, device), kubelet.Forever
	t.Declared = t.Feature != taint
	g.waves(*t)
}

// soldOut has the main pool fail its launches, permanently or for a while.
func (g *generator) soldOut(t *Team) {
	t.Nodes, t.Spot = g.IntN(2), true
	g.add(time.Second, setSoldOut{t.mainPool(), true})
	at := g.between(5, 30)
	g.grow(*t, "", at, g.fill(*t, ""))
	if !t.Fallback || g.chance(30) {
		g.add(at+g.between(20, 90), setSoldOut{t.mainPool(), false})
	}
	// The built-in provider may take a minute to notice.
	g.Duration = max(g.Duration, at+time.Minute+t.Boot+observeFor)
}

// lateDaemonSet adds a DaemonSet that fits beside the running pods or does not, and then more pods.
func (g *generator) lateDaemonSet(t *Team) {
	t.Nodes = 1 + g.IntN(2)
	// The DaemonSet waits for a label, or chance would decide whether its pod or the workload's gets a new node.
	t.Feature, t.Declared, t.Delay, t.FallbackDelayed = label, true, scanInterval, true
	replicas, at := g.fill(*t, ""), g.between(5, 20)
	g.add(at, addDaemonSet{t.Name, pick(g, "100m", "870m", "870m")})
	g.grow(*t, "", at+g.between(5, 70), replicas)
}

// impaired has working nodes, young or old, become useless to their pods.
func (g *generator) impaired(t *Team) {
	var fault action = addTaint{t.mainPool(), pick(g, corev1.TaintNodeDiskPressure, "example.com/maintenance")}
	if g.chance(30) {
		t.Feature, t.Declared, fault = device, true, setDevices{t.mainPool(), 0}
	}
	at := g.addFullNodes(t, t.Feature) + g.between(0, 8)
	g.add(at, fault)
	g.need(*t, at+2*time.Second, evict{t.workload(t.Feature).Name})
}

// spotLoss gives a pool's nodes notice, and then takes them.
func (g *generator) spotLoss(t *Team) {
	// A replacement boots for long enough that some loop is sure to see the pods waiting.
	t.Spot, t.Boot = true, g.between(30, 40)
	notice := g.addFullNodes(t, "") + g.between(0, 8)
	g.add(notice, addTaint{t.mainPool(), spotNotice})
	// If the group also replaced the instances of evicted pods, serving those pods sooner would
	// cost more instances.
	replaced := g.chance(40)
	if !replaced && g.chance(50) {
		g.need(*t, notice+2*time.Second, evict{t.Name})
	}
	g.need(*t, notice+g.between(30, 120), interruptSpot{t.mainPool(), replaced})
}

// neededAgain empties a pool and then needs it again, perhaps for an undeclared feature that its
// nodes had at launch or gained later.
func (g *generator) neededAgain(t *Team) {
	needs, atLaunch := pick(g, "", taint, label, label, device), g.chance(70)
	if atLaunch && needs != taint {
		t.Feature = needs
	}
	at := g.addFullNodes(t, "")
	if t.Feature == "" && needs != "" {
		g.add(at, map[feature]action{
			taint:  addTaint{t.mainPool(), "example.com/maintenance"},
			label:  addLabel{t.mainPool()},
			device: setDevices{t.mainPool(), t.PodsPerNode},
		}[needs])
	}
	// The autoscaler remembers a node only if it has been Ready for a minute.
	at += max(time.Minute-g.UnneededTime, 5*time.Second)
	g.add(at, scale{*t, "", 0})
	// Some pools are needed again within a minute of emptying, and most later.
	at += g.UnneededTime + 3*scanInterval + pick(g, 15*time.Second, 75*time.Second, 75*time.Second)
	g.need(*t, at, scale{*t, needs, t.PodsPerNode * (1 + g.IntN(2))})
}

// addFullNodes gives a team one or two full nodes, old or new, and returns the time at which it
// has them. A fault should follow within seconds. Once a node has been Ready for a minute the
// autoscaler copies it as the template, faults included
// (processors/nodeinfosprovider/mixed_nodeinfos_processor.go, stabilizationDelay), and chance
// would decide which side ordered another node in time.
func (g *generator) addFullNodes(t *Team, needs feature) time.Duration {
	nodes, at := pick(g, 1, 1, 2), g.between(5, 15)
	if g.chance(50) {
		t.Nodes = nodes
		g.add(0, scale{*t, needs, nodes * t.PodsPerNode})
		return at
	}
	g.add(at, scale{*t, needs, nodes * t.PodsPerNode})
	at += t.Boot + 3*scanInterval
	g.noFaultsUntil = max(g.noFaultsUntil, at)
	return at
}

// fill gives a team's first nodes their pods, and returns how many those are.
func (g *generator) fill(t Team, needs feature) int {
	if t.Nodes > 0 {
		g.add(0, scale{t, needs, t.Nodes * t.PodsPerNode})
	}
	return t.Nodes * t.PodsPerNode
}

func (g *generator) waves(t Team) {
	at := g.between(5, 35)
	replicas := g.grow(t, t.Feature, at, g.fill(t, t.Feature))
	if g.chance(40) {
		g.grow(t, t.Feature, at+g.between(20, 65), replicas)
	}
}

// grow adds the pods for up to three nodes, and returns the new number of replicas.
func (g *generator) grow(t Team, needs feature, at time.Duration, replicas int) int {
	replicas += 1 + g.IntN(3*t.PodsPerNode)
	g.need(t, at, scale{t, needs, replicas})
	return replicas
}

// addCloudError returns when reads work again, if they fail at all. Writes fail
// either so briefly that the SDK's retries get through, or for so long that they cannot.
func (g *generator) addCloudError(need time.Duration) (readsFailUntil time.Duration) {
	effect := pick(g, sim.Fail, sim.LoseReply, sim.Throttle)
	switch {
	case g.chance(30):
		fault := cloudError{effect: pick(g, sim.Throttle, sim.Throttle, sim.Fail), lasts: g.between(15, 40)}
		g.add(need-time.Second, fault)
		return need + fault.lasts
	// With the built-in provider on both sides, its retries' jitter could decide which side backs off.
	// And a backoff that outlasts the run would spare the baseline the nodes that show a pool to be useless.
	case g.chance(25) && !g.Observing && !slices.ContainsFunc(g.Teams, func(t Team) bool { return t.Delay == kubelet.Forever }):
		g.add(need-time.Second, cloudError{effect: sim.Throttle, writes: true, lasts: g.between(25, 35)})
	default:
		g.add(need-time.Second, cloudError{effect: effect, writes: true, times: pick(g, 1, 1, 2)})
	}
	return 0
}

func (g *generator) addRestart(at time.Duration) {
	if g.chance(40) {
		g.add(at, killLeader{})
		g.add(at+leaseDuration, promoteStandby{})
		return
	}
	g.add(at, pick(g, restart{autoscaler: true}, restart{nodeweir: true}, restart{autoscaler: true, nodeweir: true}))
}

func (g *generator) add(at time.Duration, a action) { g.Steps = append(g.Steps, Step{at, a}) }

// need adds a step after which a team's pods need instances.
func (g *generator) need(t Team, at time.Duration, a action) {
	g.add(at, a)
	g.needs = append(g.needs, at)
	g.Duration = max(g.Duration, at+t.startup()+observeFor)
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

// between picks a whole number of seconds.
func (g *generator) between(least, most int) time.Duration {
	return time.Duration(least+g.IntN(most-least+1)) * time.Second
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }
