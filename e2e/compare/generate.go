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
	// loop is the autoscaler's default scan interval.
	loop = 10 * time.Second
	// leaseDuration is the autoscaler's default too.
	leaseDuration = 15 * time.Second
	// watchFor is how long a play goes on after a pod could have run. It is what a
	// pod that never runs is seen to lose, so it must exceed beyondNoise.
	watchFor = 100 * time.Second
	// shortest gives a pool of useless nodes the time to be emptied and tried again.
	shortest = 4 * time.Minute

	spotNotice = "aws-node-termination-handler/spot-itn"
	agentCPU   = "100m"
)

// podCPU is the request that puts 1, 2 or 3 pods on a node, whether one goes by
// its nominal size or its real one, and with or without the agent.
var podCPU = map[int]string{1: "1500m", 2: "800m", 3: "550m"}

// generator builds a case. Its random source is the seed's alone.
type generator struct {
	*rand.Rand
	Case
	// needs are the times at which pods come to need a machine.
	needs []time.Duration
	// calmUntil is when all the nodes that a later mishap strikes have joined. Any
	// delay before then could let one side's nodes escape it.
	calmUntil time.Duration
}

// Generate returns a seed's case: two or three teams with a story each, and at
// most one cloud error and one restart, aimed at a moment when machines are needed.
func Generate(seed int64) Case {
	g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), Case: Case{Seed: seed, Duration: shortest}}
	g.Observing, g.DaemonSet = g.chance(15), g.chance(50)
	g.UnneededTime = pick(g, 0, 0, 30*time.Second, 90*time.Second)
	for _, name := range []string{"red", "green", "blue"}[:2+g.IntN(2)] {
		team := g.newTeam(name)
		pick(g, g.stories()...)(&team)
		g.Teams = append(g.Teams, team)
	}

	g.needs = slices.DeleteFunc(g.needs, func(at time.Duration) bool { return at < g.calmUntil })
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

// A story finishes describing a team, and then adds its steps.
type story func(*Team)

// stories are those that suit the case's scale-down. One listed twice comes twice as often.
func (g *generator) stories() []story {
	stories := []story{g.growth, g.soldOut, g.lateDaemonSet, g.impaired, g.spotLoss}
	if g.UnneededTime != 0 {
		stories = append(stories, g.neededAgain, g.neededAgain)
	}
	// A scale-down that is quicker than a late trait would remove nodes as they
	// start, which the default ten minutes never does.
	if g.UnneededTime == 0 || g.UnneededTime > time.Minute {
		stories = append(stories, g.lateTrait, g.lateTrait, g.missingTrait)
	}
	return stories
}

// growth is ordinary work, in one or two waves.
func (g *generator) growth(t *Team) {
	t.Nodes = g.IntN(3)
	g.waves(*t)
}

// lateTrait has new nodes Ready for a while before they can take the pods.
func (g *generator) lateTrait(t *Team) {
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

// missingTrait has the main pool promise nodes that it never delivers.
func (g *generator) missingTrait(t *Team) {
	t.Feature, t.Delay = pick(g, taint, label, device), kubelet.Forever
	t.Declared = t.Feature != taint
	g.waves(*t)
}

// soldOut has the main pool fail its launches, for good or for a while.
func (g *generator) soldOut(t *Team) {
	t.Nodes, t.Spot = g.IntN(2), true
	g.add(time.Second, sellOut{t.mainPool(), true})
	at := g.between(5, 30)
	g.grow(*t, "", at, g.fill(*t, ""))
	if !t.Fallback || g.chance(30) {
		g.add(at+g.between(20, 90), sellOut{t.mainPool(), false})
	}
	// The built-in provider may take a minute to notice.
	g.Duration = max(g.Duration, at+time.Minute+t.Boot+watchFor)
}

// lateDaemonSet adds a DaemonSet that fits beside the running pods or does not, and then more pods.
func (g *generator) lateDaemonSet(t *Team) {
	t.Nodes = 1 + g.IntN(2)
	// The DaemonSet waits for a label, or chance would decide whether its pod or the workload's gets a new node.
	t.Feature, t.Declared, t.Delay, t.FallbackDelayed = label, true, loop, true
	replicas, at := g.fill(*t, ""), g.between(5, 20)
	g.add(at, addDaemonSet{t.Name, pick(g, "100m", "870m", "870m")})
	g.grow(*t, "", at+g.between(5, 70), replicas)
}

// impaired has working nodes, young or old, become useless to their pods.
func (g *generator) impaired(t *Team) {
	var mishap action = addTaint{t.mainPool(), pick(g, corev1.TaintNodeDiskPressure, "example.com/maintenance")}
	if g.chance(30) {
		t.Feature, t.Declared, mishap = device, true, setDevices{t.mainPool(), 0}
	}
	at := g.establish(t, t.Feature) + g.between(0, 8)
	g.add(at, mishap)
	g.need(*t, at+2*time.Second, evict{t.workload(t.Feature).Name})
}

// spotLoss gives a pool's nodes notice, and then takes them.
func (g *generator) spotLoss(t *Team) {
	// A replacement boots for long enough that some loop is sure to see the pods waiting.
	t.Spot, t.Boot = true, g.between(30, 40)
	notice := g.establish(t, "") + g.between(0, 8)
	g.add(notice, addTaint{t.mainPool(), spotNotice})
	// Were drained pods' machines also replaced, serving the pods sooner would cost more machines.
	replaced := g.chance(40)
	if !replaced && g.chance(50) {
		g.need(*t, notice+2*time.Second, evict{t.Name})
	}
	g.need(*t, notice+g.between(30, 120), reclaim{t.mainPool(), replaced})
}

// neededAgain empties a pool and then wants it back, perhaps for an undeclared
// trait that its nodes were born with, or one that they only picked up later.
func (g *generator) neededAgain(t *Team) {
	needs, born := pick(g, "", taint, label, label, device), g.chance(70)
	if born && needs != taint {
		t.Feature = needs
	}
	at := g.establish(t, "")
	if t.Feature == "" && needs != "" {
		g.add(at, map[trait]action{
			taint:  addTaint{t.mainPool(), "example.com/maintenance"},
			label:  addLabel{t.mainPool()},
			device: setDevices{t.mainPool(), t.PodsPerNode},
		}[needs])
	}
	// The autoscaler remembers a node only if it has been Ready for a minute.
	at += max(time.Minute-g.UnneededTime, 5*time.Second)
	g.add(at, scale{*t, "", 0})
	// Some pools are needed again within a minute of emptying, and most later.
	at += g.UnneededTime + 3*loop + pick(g, 15*time.Second, 75*time.Second, 75*time.Second)
	g.need(*t, at, scale{*t, needs, t.PodsPerNode * (1 + g.IntN(2))})
}

// establish gives a team one or two full nodes, old or new, and returns when it has them.
// A mishap should follow within seconds: at a minute old the autoscaler copies a
// node, faults and all, and chance would decide which side ordered another in time.
func (g *generator) establish(t *Team, needs trait) time.Duration {
	nodes, at := pick(g, 1, 1, 2), g.between(5, 15)
	if g.chance(50) {
		t.Nodes = nodes
		g.add(0, scale{*t, needs, nodes * t.PodsPerNode})
		return at
	}
	g.add(at, scale{*t, needs, nodes * t.PodsPerNode})
	at += t.Boot + 3*loop
	g.calmUntil = max(g.calmUntil, at)
	return at
}

// fill gives a team's first nodes their pods, and returns how many those are.
func (g *generator) fill(t Team, needs trait) int {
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
func (g *generator) grow(t Team, needs trait, at time.Duration, replicas int) int {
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
	// And a backoff that outlasts the play would spare the baseline the nodes that show a pool to be useless.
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

// need adds a step after which a team's pods need machines.
func (g *generator) need(t Team, at time.Duration, a action) {
	g.add(at, a)
	g.needs = append(g.needs, at)
	g.Duration = max(g.Duration, at+t.startup()+watchFor)
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

// between picks a whole number of seconds.
func (g *generator) between(least, most int) time.Duration {
	return time.Duration(least+g.IntN(most-least+1)) * time.Second
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }
