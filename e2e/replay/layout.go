package replay

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

// layoutFile says where the pods of a frozen day ran. Playing the day again would give another
// cluster, since the scheduler breaks ties at random.
const layoutFile = "layout.json"

// nodeLayout is one node, with the number of pods of each workload.
type nodeLayout struct {
	Name string         `json:"name"`
	Pool string         `json:"pool"`
	Pods map[string]int `json:"pods"`
}

func (run *dayRun) saveLayout() {
	pods := map[string]map[string]int{}
	for _, workload := range run.day.workloadNames() {
		for _, pod := range run.Pods(workload) {
			if node := pod.Spec.NodeName; occupiesNode(pod) {
				if pods[node] == nil {
					pods[node] = map[string]int{}
				}
				pods[node][workload]++
			}
		}
	}
	var nodes []nodeLayout
	for pool := range poolTypes {
		for _, node := range run.Nodes(pool) {
			nodes = append(nodes, nodeLayout{node.Name, pool, pods[node.Name]})
		}
	}
	slices.SortFunc(nodes, func(a, b nodeLayout) int { return cmp.Compare(a.Name, b.Name) })
	text, err := json.MarshalIndent(nodes, "", "  ")
	run.Must(err)
	run.Must(os.WriteFile(filepath.Join(run.dir, layoutFile), text, 0o600))
}

// restoreLayout starts the subject on a copy of the cluster that an earlier run saved in a directory.
func (run *dayRun) restoreLayout(dir string, s *autoscalerSubject) {
	text, err := os.ReadFile(filepath.Join(dir, layoutFile))
	run.Must(err)
	var nodes []nodeLayout
	run.Must(json.Unmarshal(text, &nodes))

	// The new names are in the order of the old ones, by which nodeweir breaks ties.
	for i, node := range nodes {
		run.SetNodeBehaviour(node.Pool, poolTypes[node.Pool].bootingIn(kubelet.Forever))
		var instance sim.Instance
		run.Cloud.Fleet().Update(node.Pool, func(group *sim.Group) {
			group.Order("")
			instance = group.Instances[len(group.Instances)-1]
		})
		nodes[i].Name = run.Cloud.Node(instance).Name
	}
	// nodeweir must see the nodes join, to learn their boot time. The autoscaler would remove them while they are empty.
	run.startSubject()
	s.replica.KillAutoscaler()
	for pool, t := range poolTypes {
		run.SetNodeBehaviour(pool, t.bootingIn(bootTime))
	}
	run.Await("the nodes to join", func() bool { return len(run.Nodes(slices.Collect(maps.Keys(poolTypes))...)) == len(nodes) })

	resume := run.SchedulerAPI.Stall(testenv.Watches)
	for _, service := range run.day.services {
		service.scalings = []scaling{{0, service.replicasAt(leadUp)}}
		run.Must(service.create(run.ctx, run.Client))
		run.bind(service.name, service.replicasAt(0), nodes)
	}
	for _, j := range run.day.jobs {
		if j.at+j.runTime > leadUp {
			run.Must(j.create(run.ctx, run.Client))
			run.bind(j.name, j.pods, nodes)
		}
	}
	resume()
	run.recorder.begin()
	run.Must(s.replica.StartAutoscaler(run.ctx))
}

// bind waits for a workload's pods, and does the scheduler's work for them.
func (run *dayRun) bind(workload string, count int, nodes []nodeLayout) {
	run.Await("the pods of "+workload, func() bool { return len(run.Pods(workload)) == count })
	pods := run.Pods(workload)
	for _, node := range nodes {
		for _, pod := range pods[:node.Pods[workload]] {
			binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: node.Name}}
			run.Must(run.Client.CoreV1().Pods(pod.Namespace).Bind(run.ctx, binding, metav1.CreateOptions{}))
		}
		pods = pods[node.Pods[workload]:]
	}
}

func (d day) workloadNames() (names []string) {
	for _, s := range d.services {
		names = append(names, s.name)
	}
	for _, j := range d.jobs {
		names = append(names, j.name)
	}
	return names
}
