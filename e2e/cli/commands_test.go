package cli_test

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
)

func TestMistakesAreExplained(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("bad.yaml", "apiVersion: nodeweir/v1\nclouds: [{aws: {names: [a]}}]\nguard: {mode: on, maxhold: 1m}")
	const both = "error: bad.yaml:3: guard.mode: \"on\" is not enforce, observe or disabled\nerror: bad.yaml:3: guard.maxhold: unknown key"

	s.fails(1, both, "validate", "bad.yaml")
	s.fails(1, both, "serve", "--config=bad.yaml", "--tls-dir=tls")
	s.fails(1, "absent.yaml: no such file", "validate", "absent.yaml")
	s.fails(1, "give --config, --nodes or", "serve")
	s.fails(1, "no cluster is configured", "serve", "--nodes=0:1:a", "--tls-dir=tls")
	s.fails(1, "to work from the cloud instead, give --config", "pools")
	s.fails(2, "Did you mean this?\n\tpools", "pool")
	s.fails(2, "write MIN:MAX:NAME", "pools", "--nodes=1:a")
	s.fails(2, "expected one FILE", "validate")
	s.fails(2, "write table or json", "pools", "-o", "xml")
	s.fails(2, "write unix:///absolute/path or host:port", "serve", "--provider-address=8087")
	if files := require.Value(os.ReadDir(s.dir))(t); len(files) != 1 {
		t.Errorf("commands that failed left %v", files)
	}
}

func TestValidateTakesHelmValues(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	const start = "image: {repository: example.com/nodeweir}\npoolFlags: ['--nodes=0:5:a']\n"
	for values, cause := range map[string]string{
		start + "config:\n  pools: [{match: a, maxNodeAge: 7d}]":                     `values.yaml:4: config.pools[0].maxNodeAge: "7d" is not a duration`,
		start + "expanderOnly: true\nconfig: {pools: [{match: a, maxNodeAge: 24h}]}": "no effect with expanderOnly",
		"poolFlags: ['--node-group-auto-discovery=asg:tags=foo']":                    "write asg:tag=KEY",
		"poolFlags: ['--help']": "values.yaml:1: poolFlags[0]",
	} {
		s.write("values.yaml", values)
		if r := s.run("validate", "values.yaml"); r.Code == 0 || lacks(r.Stderr, cause) != nil {
			t.Errorf("%s: %+v", values, r)
		}
	}
	s.write("values.yaml", start+"config: {guard: {mode: observe}}")
	require.NoError(t, lacks(s.succeeds("validate", "values.yaml"), "values.yaml is valid (clouds: 1, pool rules: 1, guard: observe)"))
}

func TestValidateVersionAndKubectlPlugin(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("rules.yaml", "apiVersion: nodeweir/v1\npools: [{match: a, max: 2}]")
	require.NoError(t, lacks(s.succeeds("validate", "rules.yaml", "--nodes=0:1:a"), "rules.yaml is valid"))
	require.NoError(t, lacks(s.succeeds("version"), "nodeweir ", " go1."))

	require.NoError(t, os.Symlink(binary, s.path("kubectl-nodeweir")))
	plugin := s.command("pools", "--help")
	plugin.Path, plugin.Args[0] = s.path("kubectl-nodeweir"), "kubectl-nodeweir"
	help := require.Value(plugin.Output())(t)
	require.NoError(t, lacks(string(help), "kubectl nodeweir pools [flags]", "kubectl nodeweir pools --config"))
}

func TestTheAutoscalersFlagsWorkWithNoCluster(t *testing.T) {
	t.Parallel()
	aws, gce := awssim.New(), gcesim.New()
	t.Cleanup(aws.Close)
	t.Cleanup(gce.Close)
	aws.AddGroup(sim.Spec{Name: "web", Min: 1, Max: 9, Size: 2})
	aws.AddGroup(sim.Spec{Name: "db", Max: 9, CPUs: 4, Labels: map[string]string{"tier": "data"}})
	gce.AddGroup(sim.Spec{Name: "batch-a", Size: 1})
	url := gce.AddGroup(sim.Spec{Name: "batch-b"})

	s := newShell(t, append(aws.Env(), gce.Env()...)...)
	s.write("gce.yaml", "apiVersion: nodeweir/v1\nclouds: ["+gce.ConfigYAML()+"]\npools: [{match: typo}]")
	flags := []string{
		"--config=gce.yaml", "--nodes=0:3:db", "--nodes=0:7:" + url,
		"--node-group-auto-discovery=asg:tag=" + awssim.DiscoveryTag, "--node-group-auto-discovery=mig:namePrefix=batch-,min=1,max=5",
	}
	r := s.run(append(flags, "pools")...)
	require.NoError(t, lacks(r.Stdout, "web 1 9 2 2 running m5.large on-demand $0.0960 computed ok", "db 0 3 0 none", "batch-a 1 5 1 1 running", "batch-b 0 7 0", `"typo" matches no pool`))
	require.NoError(t, lacks(r.Stderr, "from the cloud alone"))

	var node corev1.Node
	require.NoError(t, yaml.UnmarshalStrict([]byte(s.succeeds(append(flags, "template", "db")...)), &node))
	if node.Kind != "Node" || node.Labels["tier"] != "data" || node.Status.Capacity.Cpu().Value() != 4 {
		t.Errorf("got %+v", node)
	}
	s.fails(1, "did you mean batch-a or batch-b?", append(flags, "template", "batch")...)
	if writes := aws.Faults().Calls(sim.Writes) + gce.Faults().Calls(sim.Writes); writes > 0 {
		t.Errorf("%d writes to the clouds", writes)
	}
}

func TestCommandsShowTheInstalledNodeweir(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.fails(1, "no nodeweir has run in namespace", "pools", "-n", s.namespace)
	s.fails(1, "not confirmed: no nodeweir is reporting there", "resume", "-n", s.namespace)

	s.configure("pools: [{match: workers, template: {labels: {tier: web}}}]")
	s.start()
	require.Value(s.provider().NodeGroupIncreaseSize(t.Context(), growByTwo))(t)
	s.awaitPools("guard: enforce", "workers 0 10 2")

	// An operator's laptop needs no cloud credentials.
	laptop := newShell(t)
	reach := []string{"--kubeconfig", plane.Kubeconfig, "-n", s.namespace}
	require.NoError(t, lacks(laptop.succeeds(append(reach, "template", "workers")...), "# source: computed", "tier: web", "(or as little as ", "nodeweir's config"))
	if out := laptop.succeeds(append(reach, "pools", "-o", "JSON")...); lacks(out, `"target": 2`) != nil || strings.Contains(out, `"template":`) {
		t.Errorf("got %s", out)
	}
}
