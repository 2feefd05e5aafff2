package chart

import (
	"encoding/json"
	"fmt"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/oauth2/google"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/internal/app/clouds"
	"github.com/nodeweir/nodeweir/internal/config"
)

const (
	withMonitoring = "monitoring: {serviceMonitor: {enabled: true}, alerts: {enabled: true}, dashboard: {enabled: true}}"
	googleProvider = "projects/123/locations/global/workloadIdentityPools/prod/providers/cluster"
	withFederation = "googleWorkloadIdentity: {provider: " + googleProvider + ", serviceAccount: nodeweir@acme.iam.gserviceaccount.com}"
)

func envOf(container corev1.Container, name string) string {
	if i := slices.IndexFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == name }); i >= 0 {
		return container.Env[i].Value
	}
	return ""
}

func TestTwoRendersAreTheSame(t *testing.T) {
	t.Parallel()
	values := []string{withImage, example(t, "eks.yaml"), withMonitoring, withFederation,
		"config: {clouds: [{gce: {namePrefix: a-}}], pools: [{match: '*', maxNodeAge: 24h}]}"}
	first, err := helmTemplate(t, chartDir, kubeVersion, values...)
	require.NoError(t, err)
	second, err := helmTemplate(t, chartDir, kubeVersion, values...)
	require.NoError(t, err)
	if first != second {
		t.Error("the renders differ")
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for values, cause := range map[string]string{
		"replica: 2":                              "replica",
		"image: {repository: ''}":                 "image.repository is required",
		"image: {repository: 'r/nodeweir:1.0'}":   "repository",
		"poolFlags: []":                           "no pools",
		"poolFlags: ['--nodes=workers']":          "poolFlags",
		"resources: {limits: {memory: 3G}}":       "memory",
		"serviceAccount: {create: false}":         "serviceAccount.name is required",
		"googleWorkloadIdentity: {provider: pod}": "provider",

		"config: {guard: {mode: off}}":                                   "mode",
		"config: {pools: [{match: a, maximum: 3}]}":                      "maximum",
		"config: {pools: [{max: 3}]}":                                    "match",
		"config: {pools: [{match: a, template: {labels: {ver: 1.10}}}]}": "ver",
		"config: {clouds: [{aws: {names: [a]}, gce: {names: [b]}}]}":     "clouds",

		"{expanderOnly: true, poolFlags: [], config: {clouds: [{aws: {names: [a]}}]}}": "expanderOnly needs poolFlags",
		"{expanderOnly: true, poolFlags: ['--nodes=0:1:a', '--regional']}":             "one cloud",

		"config: {pools: [{match: a, maxNodeAge: 7d}]}":                                                           `config.pools[0].maxNodeAge is "7d"`,
		"config: {pools: [{match: a, targetUtilization: 70}]}":                                                    "a share such as 0.7",
		"config: {pools: [{match: a, schedules: [{start: 0 8 * *, duration: 1h, min: 1}]}]}":                      "schedules[0].start",
		"config: {pools: [{match: a, removals: {windows: [{start: '@daily', duration: 1h, timeZone: Berlin}]}}]}": `windows[0].timeZone is "Berlin"`,
		"poolFlags: ['--node-group-auto-discovery=asg:tags=foo']":                                                 "write asg:tag=KEY",
		"{expanderOnly: true, config: {pools: [{match: a, maxNodeAge: 24h}]}}":                                    "no effect with expanderOnly",
		"{expanderOnly: true, config: {pools: [{match: a, removals: {minInterval: 5m}}]}}":                        "no effect with expanderOnly",

		"autoscaler: {expanders: []}":                        "expanders",
		"autoscaler: {expanders: [least-waste, grpc]}":       "expanders",
		"autoscaler: {expanders: [random, least-waste]}":     "random must be the last",
		"autoscaler: {priorities: {10: ['.*']}}":             "no effect",
		"autoscaler: {priorities: {high: ['.*']}}":           "high",
		"autoscaler: {extraArgs: ['--expander=priority']}":   "use autoscaler.expanders",
		"autoscaler: {extraArgs: ['--cloud_config=/x']}":     "the chart sets it",
		"autoscaler: {extraArgs: ['--scan-interval 5s']}":    "extraArgs",
		"autoscaler: {extraArgs: ['--nodes=0:5:elsewhere']}": "use poolFlags",
	} {
		if _, err := helmTemplate(t, chartDir, kubeVersion, withImage, withPools, values); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want an error that says %q", values, err, cause)
		}
	}
}

func TestTheAutoscalerMatchesTheClusterUnlessPinned(t *testing.T) {
	t.Parallel()
	image := func(version, values string) string {
		return renderChart(t, chartDir, version, withImage, withPools, values).pod(t).Spec.Containers[0].Image
	}
	for minor := 32; minor <= 37; minor++ {
		if got := image(fmt.Sprintf("v1.%d.4-eks-2d5f260", minor), ""); !strings.Contains(got, fmt.Sprintf("/cluster-autoscaler:v1.%d.", minor)) {
			t.Errorf("Kubernetes 1.%d gets %s", minor, got)
		}
	}
	digest := "sha256:" + strings.Repeat("a", 64)
	for pin, suffix := range map[string]string{"tag: v1.38.2": "autoscaler:v1.38.2", "digest: " + digest: "autoscaler@" + digest} {
		if got := image("1.38.0", "autoscaler: {image: {"+pin+"}}"); !strings.HasSuffix(got, suffix) {
			t.Errorf("%s gets %s", pin, got)
		}
	}
	for version, cause := range map[string]string{"1.31.9": "kubeVersion", "1.38.0": "set autoscaler.image.tag"} {
		if _, err := helmTemplate(t, chartDir, version, withImage, withPools); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("Kubernetes %s: got %v, want an error that says %q", version, err, cause)
		}
	}
}

func TestTheAutoscalersFlagsFollowTheValues(t *testing.T) {
	t.Parallel()
	const (
		enforce = "--enforce-node-group-min-size=true"
		local   = "--scale-down-delay-type-local=true"
		balance = "autoscaler: {balanceSimilarNodeGroups: true}\n"
		awsZone = "--balancing-ignore-label=topology.k8s.aws/zone-id"
		gceZone = "--balancing-ignore-label=topology.gke.io/zone"
		migs    = "--node-group-auto-discovery=mig:namePrefix=a-,min=0,max=5"
	)
	rule := func(keys string) string { return "config: {pools: [{match: a}, {match: b, " + keys + "}]}\n" }
	for _, c := range []struct{ values, has, lacks string }{
		{"", "--cloud-provider=externalgrpc", "--nodes=0:5:workers"},
		{"", "--node-info-cache-expire-time=1m", ""},
		{"{expanderOnly: true, autoscaler: {nodeInfoCacheExpireTime: 2h}}", "--node-info-cache-expire-time=2h", ""},
		{balance + "expanderOnly: true", "--balance-similar-node-groups=true", awsZone},
		{"autoscaler: {image: {tag: v1.32.7}}", "--expander=grpc,least-waste", ""},
		{"autoscaler: {expanders: [price, random]}", "--expander=grpc,price,random", local},
		{"autoscaler: {extraArgs: ['--v=4']}", "--v=4", awsZone},
		{rule("targetUtilization: 0.7"), local, ""},
		{rule("schedules: [{start: 0 8 * * *, duration: 1h, min: 1}]"), local, ""},
		{rule("maxNodeAge: 24h"), local, ""},
		{rule("consolidateAfter: 10m"), local, ""},
		{rule("consolidateAfter: off, maxNodeAge: off, targetUtilization: 'Off', schedules: [], removals: {minInterval: 5m}"), enforce, local},
		{balance, awsZone, gceZone},
		{balance + "config: {clouds: [{gce: {project: acme}}]}", gceZone, awsZone},
		{"expanderOnly: true", "--cloud-provider=aws", "--cloud-config=/var/run/nodeweir/cloud-config.yaml"},
		{"expanderOnly: true\n" + rule("maxNodeAge: off, warmUp: 1H 30M, autoscaler: {scaleDownUtilizationThreshold: 70 %}"), "--nodes=0:5:workers", enforce},
		{"{expanderOnly: true, poolFlags: ['" + migs + "']}", "--cloud-provider=gce", ""},
	} {
		args := render(t, withPools, c.values).pod(t).Spec.Containers[0].Args
		if c.has != "" && !slices.Contains(args, c.has) || slices.Contains(args, c.lacks) {
			t.Errorf("%s\ngot %q, want %q and not %q", c.values, args, c.has, c.lacks)
		}
	}
}

func TestTheAutoscalersWaitsAreRemovedWhileTheGuardEnforces(t *testing.T) {
	t.Parallel()
	const bypass = "--bypassed-scheduler-names=default-scheduler"
	all := []string{bypass, "--frequent-loops-enabled=true", "--kube-client-qps=50", "--kube-client-burst=100"}
	isAboutWaits := regexp.MustCompile("^--(bypassed|frequent|kube-client)").MatchString
	check := func(version, values string, want []string) {
		args := renderChart(t, chartDir, version, withImage, withPools, values).pod(t).Spec.Containers[0].Args
		if got := slices.DeleteFunc(args, func(arg string) bool { return !isAboutWaits(arg) }); !slices.Equal(got, want) {
			t.Errorf("%s on %s: got %q, want %q", values, version, got, want)
		}
	}
	for minor := 32; minor <= 37; minor++ {
		check(fmt.Sprintf("1.%d.0", minor), "", all)
	}
	for values, want := range map[string][]string{
		"config: {guard: null}":             all,
		"config: {guard: {mode: observe}}":  nil,
		"config: {guard: {mode: disabled}}": nil,
		// The autoscaler exits if a bypassed scheduler is not among the allowed ones.
		"autoscaler: {extraArgs: [--allowed-scheduler-names=batch]}":  all[1:],
		"autoscaler: {extraArgs: [--bypassed_scheduler_names=batch]}": slices.Concat(all[1:], []string{"--bypassed_scheduler_names=batch"}),
		// The last value of a flag counts.
		"autoscaler: {extraArgs: [--kube-client-qps=5]}": slices.Concat(all, []string{"--kube-client-qps=5"}),
	} {
		check(kubeVersion, values, want)
	}
}

func TestTheCheapestPoolIsPreferredUnlessTheUserChooses(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{
		"":                                    true,
		"config: {guard: null}":               true,
		"config: {guard: {prefer: none}}":     false,
		"autoscaler: {expanders: [priority]}": false,
		"expanderOnly: true":                  false,
		"{autoscaler: {expanders: [priority]}, config: {guard: {prefer: cheapest}}}": true,
	} {
		rendered := render(t, withPools, "config: {clouds: [{aws: {names: [a]}}]}", values).file(t, "nodeweir-config", "config.yaml")
		got, err := config.Source{Clouds: clouds.Schemas(), File: "rendered"}.Parse([]byte(rendered))
		require.NoError(t, err)
		if (got.Guard.Prefer == config.PreferCheapest) != want {
			t.Errorf("%s: guard.prefer is %q", values, got.Guard.Prefer)
		}
	}
}

func TestExpanderOnlyAddsNothingButTheGuard(t *testing.T) {
	t.Parallel()
	for minor, upstreamDefault := range map[string]string{"1.32": "random", "1.33": "least-waste", "1.36": "least-waste", "1.37": "least-waste"} {
		want := []string{
			"--namespace=" + namespace, "--cloud-provider=aws", "--nodes=0:5:workers", "--expander=grpc," + upstreamDefault,
			"--grpc-expander-url=unix:///var/run/nodeweir/expander.sock", "--grpc-expander-cert=/var/run/nodeweir/ca.crt",
		}
		pod := renderChart(t, chartDir, minor+".0", withImage, withPools, "expanderOnly: true").pod(t)
		if got := pod.Spec.Containers[0].Args; !slices.Equal(got, want) || len(pod.Annotations) > 0 {
			t.Errorf("%s: got %q with annotations %v, want %q with none", minor, got, pod.Annotations, want)
		}
	}
}

func TestCSIFlagsGoOnlyToTheReleaseThatNeedsThem(t *testing.T) {
	t.Parallel()
	digest := "digest: sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct {
		cluster, image string
		want           bool
	}{
		{"1.37.0", "", true},
		{"1.36.0", "", false},
		{"1.37.0", "tag: v1.34.5", false},
		{"1.36.0", "repository: 'mirror:5000/autoscaler', tag: 1.37.2-fips, " + digest, true},
		{"1.37.0", digest, false},
		{"1.37.0", "tag: latest", false},
	} {
		args := renderChart(t, chartDir, c.cluster, withImage, withPools, "autoscaler: {image: {"+c.image+"}}").pod(t).Spec.Containers[0].Args
		for _, flag := range []string{"--enable-csi-node-aware-scheduling=false", "--feature-gates=VolumeLimitScaling=false"} {
			if slices.Contains(args, flag) != c.want {
				t.Errorf("%+v: got %q", c, args)
			}
		}
	}
}

func TestASingleAutoscalerDoesNotEvictItself(t *testing.T) {
	t.Parallel()
	const safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	for values, want := range map[string][2]string{
		"podAnnotations: {team: infra}":                  {"false", "true"},
		"podAnnotations: {" + safeToEvict + ": 'true'}":  {"true", ""},
		"podAnnotations: {" + safeToEvict + ": 'false'}": {"false", ""},
		"replicas: 2": {},
	} {
		annotations := render(t, withPools, values).pod(t).Annotations
		if got := [2]string{annotations[safeToEvict], annotations["nodeweir.io/safe-to-rotate"]}; got != want {
			t.Errorf("%s: safe-to-evict and safe-to-rotate are %q, want %q", values, got, want)
		}
	}
	if render(t, withPools).find("PodDisruptionBudget", "nodeweir") != nil {
		t.Error("a single pod has a budget, which would either stop kubectl drain or do nothing")
	}
}

func TestEveryConfigKeyComesThroughUnchanged(t *testing.T) {
	t.Parallel()
	// Helm would read these two as a number and a boolean, so the schema wants them quoted.
	original := strings.NewReplacer("1.10", `"1.10"`, "public: no", `public: "no"`).Replace(read(t, "../../internal/config/testdata/every-key.yaml"))
	original = strings.Replace(original, "legacy workers", `"{{ .Release.Name }}: #1"`, 1)
	want, err := config.Source{Clouds: clouds.Schemas(), File: "original"}.Parse([]byte(original))
	require.NoError(t, err)
	rendered := render(t, "config:\n  "+strings.ReplaceAll(original, "\n", "\n  ")).file(t, "nodeweir-config", "config.yaml")
	got, err := config.Source{Clouds: clouds.Schemas(), File: "rendered"}.Parse([]byte(rendered))
	require.NoError(t, err)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the config came out as:\n%s", rendered)
	}
}

func TestAConfigEditDoesNotRestartThePod(t *testing.T) {
	t.Parallel()
	for base, edit := range map[string]string{
		"": "config: {guard: {prefer: none}, pools: [{match: workers, max: 3}]}",
		"{expanderOnly: true, config: {guard: {mode: observe}}}": "config: {guard: {mode: enforce}}",
	} {
		before, after := render(t, withPools, base), render(t, withPools, base, edit)
		if before.file(t, "nodeweir-config", "config.yaml") == after.file(t, "nodeweir-config", "config.yaml") {
			t.Errorf("%s: the config did not change", edit)
		}
		if !reflect.DeepEqual(before.pod(t), after.pod(t)) {
			t.Errorf("%s: the pod changed", edit)
		}
	}
}

func TestGoCollectsBeforeTheMemoryLimit(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"":                                     "3276MiB",
		"resources: {limits: {memory: 1.5Gi}}": "1228MiB",
		"resources: {limits: {memory: 500Mi}}": "400MiB",
		"resources: {limits: null}":            "",
	} {
		if got := envOf(render(t, withPools, values).pod(t).Spec.InitContainers[0], "GOMEMLIMIT"); got != want {
			t.Errorf("%q: GOMEMLIMIT is %q, want %q", values, got, want)
		}
	}
}

func TestOnlyAContainerThatCallsTheCloudGetsItsCredentials(t *testing.T) {
	t.Parallel()
	for _, expanderOnly := range []bool{false, true} {
		pod := render(t, withPools, withFederation, fmt.Sprint("expanderOnly: ", expanderOnly), "env: [{name: KEY, value: k}]").pod(t).Spec
		for container, want := range map[*corev1.Container]bool{&pod.InitContainers[0]: true, &pod.Containers[0]: expanderOnly} {
			mounted := slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == "google" })
			if mounted != want || (envOf(*container, "KEY") != "") != want {
				t.Errorf("expanderOnly %v: %s has env %v and mounts %v", expanderOnly, container.Name, container.Env, container.VolumeMounts)
			}
		}
	}
}

func TestGooglesLibraryAcceptsTheFederatedCredentials(t *testing.T) {
	t.Parallel()
	pod := render(t, withPools, withFederation).pod(t)
	text := []byte(pod.Annotations["nodeweir.io/google-credentials"])
	// No token is asked for, so nothing is dialled.
	_, err := google.CredentialsFromJSONWithType(t.Context(), text, google.ExternalAccount)
	require.NoError(t, err)

	var credentials struct {
		Audience string
		Source   struct{ File string } `json:"credential_source"`
	}
	require.NoError(t, json.Unmarshal(text, &credentials))
	sidecar := pod.Spec.InitContainers[0]
	dir, sources := sidecar.VolumeMounts[2].MountPath, pod.Spec.Volumes[2].Projected.Sources
	if token := sources[0].ServiceAccountToken; credentials.Source.File != path.Join(dir, token.Path) || token.Audience != "https:"+credentials.Audience {
		t.Errorf("the credentials %s do not describe the token %+v in %s", text, token, dir)
	}
	if got, want := envOf(sidecar, "GOOGLE_APPLICATION_CREDENTIALS"), path.Join(dir, sources[1].DownwardAPI.Items[0].Path); got != want {
		t.Errorf("the library is sent to %q, but the file is %q", got, want)
	}
}

func TestTheUpstreamValuesAgreeWithTheChart(t *testing.T) {
	t.Parallel()
	var values struct {
		Nodeweir       json.RawMessage
		InitContainers []corev1.Container
		ExtraArgs      map[string]string
	}
	require.NoError(t, yaml.Unmarshal([]byte(example(t, "upstream-chart.yaml")), &values))
	_, err := config.Source{Clouds: clouds.Schemas(), File: "nodeweir"}.Parse(values.Nodeweir)
	require.NoError(t, err)

	pod := render(t, withPools, "expanderOnly: true").pod(t).Spec
	for flag, value := range values.ExtraArgs {
		// A variable follows the provider, which only a render of that chart can show.
		if !strings.HasPrefix(value, "$(") && !slices.Contains(pod.Containers[0].Args, "--"+flag+"="+value) {
			t.Errorf("the chart does not set --%s=%s", flag, value)
		}
	}
	sizing := func(c corev1.Container) string {
		return fmt.Sprint(path.Base(c.Image), c.Resources.Limits.Memory(), envOf(c, "GOMEMLIMIT"))
	}
	if got, want := sizing(values.InitContainers[0]), sizing(pod.InitContainers[0]); got != want {
		t.Errorf("the sidecar is %s, but the chart's is %s", got, want)
	}
}

func TestTheValuesInTheDocsRender(t *testing.T) {
	t.Parallel()
	blocks := regexp.MustCompile("(?s)```yaml\n# values.yaml\n(.*?)```").FindAllStringSubmatch(read(t, "../../docs/install.md"), -1)
	if len(blocks) == 0 {
		t.Error("found no values")
	}
	for _, block := range blocks {
		if _, err := helmTemplate(t, chartDir, kubeVersion, withImage, withPools, block[1]); err != nil {
			t.Errorf("%s%v", block[1], err)
		}
	}
}
