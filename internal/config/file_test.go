package config_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/robfig/cron/v3"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/gce"
	"github.com/nodeweir/nodeweir/internal/app/clouds"
	"github.com/nodeweir/nodeweir/internal/config"
)

const header = "apiVersion: nodeweir/v1\nclouds: [{aws: {names: [workers]}}]\n"

var sameConfig = cmp.Options{
	cmpopts.IgnoreUnexported(config.PoolRule{}),
	cmp.Comparer(func(a, b *time.Location) bool { return a.String() == b.String() }),
}

func everyKey(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/every-key.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func fileSource(name string) config.Source {
	return config.Source{Clouds: clouds.Schemas(), File: name}
}

func parse(t *testing.T, text string) config.Config {
	t.Helper()
	cfg, err := fileSource("c.yaml").Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func window(t *testing.T, start, zone string, duration time.Duration) config.Window {
	t.Helper()
	schedule, err := cron.ParseStandard("TZ=" + zone + " " + start)
	if err != nil {
		t.Fatal(err)
	}
	return config.Window{Cron: start, Start: schedule.(*cron.SpecSchedule), Duration: duration}
}

func TestEveryKeyIsRead(t *testing.T) {
	want := config.Config{
		Clouds: []config.Cloud{
			&aws.Config{
				Region: "us-east-1", RoleARN: "arn:aws:iam::123456789012:role/nodeweir", Endpoint: "http://127.0.0.1:5000",
				Tags:  map[string]string{"k8s.io/cluster-autoscaler/enabled": "", "team": "Zürich"},
				Names: []string{"legacy workers"},
			},
			&gce.Config{
				Project: "acme", Locations: []string{"us-central1", "europe-west4-a"}, Endpoint: "http://127.0.0.1:5001",
				NamePrefixes: []string{"prod-workers-"},
				Names:        []string{"batch", "projects/other/zones/us-east1-b/instanceGroups/gpu"},
			},
		},
		Guard: config.Guard{Mode: config.Observe, Prefer: config.PreferCheapest, MaxHold: 45 * time.Second},
		Pools: config.PoolRules{{Match: "*spot*", Pool: config.Pool{
			Min: new(0), Max: new(40), WarmUp: 8 * time.Minute, HourlyPrice: new(0.07),
			Template: config.Template{
				Labels:      map[string]string{"tier": "batch", "version": "1.10", "public": "no"},
				Taints:      []corev1.Taint{{Key: "spot", Value: "true", Effect: corev1.TaintEffectNoSchedule}},
				Allocatable: corev1.ResourceList{"example.com/fpga": resource.MustParse("1"), "cpu": resource.MustParse("1930m")},
			},
			Autoscaler: config.AutoscalingOptions{
				ScaleDownUtilizationThreshold: new(0.5), ScaleDownGPUUtilizationThreshold: new(0.25),
				ScaleDownUnneededTime: new(5 * time.Minute), ScaleDownUnreadyTime: new(20 * time.Minute),
				MaxNodeProvisionTime: new(15 * time.Minute), ZeroOrMaxNodeScaling: new(false), IgnoreDaemonSetsUtilization: new(true),
			},
			Policy: config.Policy{
				TargetUtilization: 0.7, MaxNodeAge: 24 * time.Hour, ConsolidateAfter: 10 * time.Minute,
				Schedules: []config.Schedule{{Window: window(t, "0 8 * * 1-5", "Europe/Berlin", 10*time.Hour), Min: 5}},
				Removals:  config.Removals{MinInterval: 30 * time.Minute, Windows: []config.Window{window(t, "0 6 * * *", "UTC", 14*time.Hour)}},
			},
		}}},
	}
	if diff := cmp.Diff(want, parse(t, everyKey(t)), sameConfig); diff != "" {
		t.Error(diff)
	}
}

func TestDefaults(t *testing.T) {
	want := config.Guard{Mode: config.Enforce, Prefer: config.PreferNone, MaxHold: 30 * time.Second}
	for _, rest := range []string{"", "guard:\npools:\n", "guard: {}\npools: []\n", "guard:\n  # maxHold: 1m\n"} {
		if got := parse(t, header+rest); got.Guard != want || len(got.Pools) != 0 {
			t.Errorf("with %q: got %+v", rest, got)
		}
	}
}

func TestTheSameConfigAsPeopleSaveAndTypeIt(t *testing.T) {
	clean := everyKey(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"byte order mark":     "\ufeff" + clean,
		"UTF-16":              utf16,
		"CRLF":                strings.ReplaceAll(clean, "\n", "\r\n"),
		"trailing spaces":     strings.ReplaceAll(clean, "\n", "  \n"),
		"document markers":    "---\n" + clean + "---\n# nothing more\n",
		"letter case":         strings.NewReplacer("observe", "Observe", "us-east-1", "US-EAST-1", "24h", "24H", "NoSchedule", "NO_SCHEDULE").Replace(clean),
		"quoted numbers":      strings.NewReplacer("max: 40", `max: " 40 "`, "0.07", `"0.07"`).Replace(clean),
		"a leading zero":      strings.Replace(clean, "max: 40", "max: 040", 1),
		"percentages":         strings.NewReplacer("0.7\n", "70%\n", "0.25", "25 %").Replace(clean),
		"a tag with no value": strings.Replace(clean, `enabled: ""`, "enabled:", 1),
		"a list of prefixes":  strings.Replace(clean, "prod-workers-", "[prod-workers-]", 1),
	} {
		t.Run(name, func(t *testing.T) {
			if text == clean {
				t.Fatal("the variant changes nothing")
			}
			if diff := cmp.Diff(parse(t, clean), parse(t, text), sameConfig); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	cfg := parse(t, header+`pools:
  - &base {match: a, min: 1, max: 5}
  - {max: 9, <<: *base, match: b}
  - {<<: [{min: 2}, *base], match: c}
`)
	for name, want := range map[string][2]int{"a": {1, 5}, "b": {1, 9}, "c": {2, 5}} {
		if got := cfg.Pools.For(config.GroupRef{Name: name}); [2]int{*got.Min, *got.Max} != want {
			t.Errorf("%s: got %d..%d, want %v", name, *got.Min, *got.Max, want)
		}
	}
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	_, err := fileSource("c.yaml").Parse([]byte(`apiVersion: nodeweir/v1
clouds:
  - aws: {region: us-east-1}
guard: {mode: strict, maxhold: 30s}
pools:
  - match: "*"
    min: 5
    max: 2
    targetUtilization: 70
  - warmUp: 300
`))
	want := `c.yaml:3: clouds[0]: selects no groups: give aws tags or names
c.yaml:4: guard.mode: "strict" is not enforce, observe or disabled
c.yaml:4: guard.maxhold: unknown key: did you mean maxHold?
c.yaml:6: pools[0].min: 5 is above this entry's max of 2
c.yaml:9: pools[0].targetUtilization: "70" is not a share from 0 to 1: write 0.7 or 70%
c.yaml:10: pools[1].warmUp: "300" is not a duration: write 30s, 5m or 24h
c.yaml:10: pools[1].match: required`
	if diff := cmp.Diff(want, fmt.Sprint(err)); diff != "" {
		t.Error(diff)
	}
}

func TestEachMistakeNamesItsFieldAndCause(t *testing.T) {
	entry := func(item string) string { return "apiVersion: nodeweir/v1\nclouds: [" + item + "]" }
	rule := func(keys string) string { return header + "pools: [{match: a, " + keys + "}]" }
	start := func(line string) string { return rule(`schedules: [{min: 1, duration: 1h, start: "` + line + `"}]`) }
	for _, c := range []struct{ text, field, cause string }{
		{"", "", "empty"},
		{"# only a comment", "", "empty"},
		{"just words", "", "expected keys and values"},
		{"\x00\x01\x02", "", "UTF-8"},
		{header + "# caf\xe9\n", "", "UTF-8"},
		{header + "guard:\n\tmode: observe", "", "not tabs"},
		{header + "pools:\n- match: *spot*", "", "quote a value that starts with *"},
		{strings.ReplaceAll(header, ": ", ":\u00a0") + "a: b", "", "no-break spaces"},
		{"```yaml\n" + header + "```", "", "remove the ```"},
		{header + "---\n" + header, "", "second YAML document"},
		{"clouds: [{aws: {names: [a]}}]", "apiVersion", "required"},
		{strings.Replace(header, "v1", "v2", 1), "apiVersion", "write nodeweir/v1"},
		{"apiVersion: nodeweir/v1", "clouds", "required"},
		{header + "guard: {}\nguard: {}", "guard", "already set on line 3"},
		{header + "pool: []", "pool", "did you mean pools?"},
		{header + "pools: {match: a}", "pools", "expected a list"},
		{header + "guard: {mode:observe}", `guard["mode:observe"]`, "space after the colon"},
		{header + "guard: {maxHold: 0s}", "guard.maxHold", "longer than zero"},
		{header + "pools: [{match: “a”}]", "pools[0].match", "typographic quotes"},
		{header + `pools: [{match: "[a"}]`, "pools[0].match", "not a glob"},
		{header + `pools: [{match: ""}]`, "pools[0].match", "empty"},

		{entry("{azure: {}}"), "clouds[0].azure", "the keys here are aws, gce"},
		{entry("{aws: }"), "clouds[0]", "selects no groups"},
		{entry("{}"), "clouds[0]", "needs aws or gce"},
		{entry("{aws: {names: [a]}, gce: {names: [a]}}"), "clouds[0]", "both"},
		{entry("{aws: {tags: {}}}"), "clouds[0]", "selects no groups"},
		{entry("{gce: {project: acme}}"), "clouds[0]", "selects no groups"},
		{entry("{aws: {names: a}}"), "clouds[0].aws.names", "expected a list"},
		{entry("{aws: {names: [a, ~]}}"), "clouds[0].aws.names[1]", "empty"},
		{entry("{aws: {names: [\"a\u200b\"]}}"), "clouds[0].aws.names[0]", "invisible"},
		{entry("{aws: {names: [a], region: us-east-1a}}"), "clouds[0].aws.region", "not an AWS region"},
		{entry("{aws: {names: [a], roleARN: admin}}"), "clouds[0].aws.roleARN", "not a role's ARN"},
		{entry("{aws: {names: [a], endpoint: localhost:5000}}"), "clouds[0].aws.endpoint", "starts with https://"},
		{entry(`{gce: {namePrefix: ""}}`), "clouds[0].gce.namePrefix", "not the start"},
		{entry(`{gce: {namePrefix: "a-*"}}`), "clouds[0].gce.namePrefix", "no wildcard"},
		{entry("{gce: {names: [a], locations: [us-central-1]}}"), "clouds[0].gce.locations[0]", "not a region or zone"},
		{entry("{gce: {names: [a], project: My Project}}"), "clouds[0].gce.project", "not a project ID"},
		{entry("{gce: {names: [zones/a/b]}}"), "clouds[0].gce.names[0]", "nor a URL"},

		{rule("max: "), "pools[0].max", "has no value"},
		{rule("min: -1"), "pools[0].min", "whole number"},
		{rule("max: 2.5"), "pools[0].max", "whole number"},
		{rule("max: 2147483648"), "pools[0].max", "whole number"},
		{rule("max: [1]"), "pools[0].max", "expected a single value"},
		{rule("hourlyPrice: $0.07"), "pools[0].hourlyPrice", "plain number"},
		{rule("hourlyPrice: NaN"), "pools[0].hourlyPrice", "plain number"},
		{rule("hourlyPrice: Inf"), "pools[0].hourlyPrice", "plain number"},
		{rule("autoscaler: {scale-down-unneeded-time: 1m}"), "pools[0].autoscaler.scale-down-unneeded-time", "did you mean scaleDownUnneededTime?"},
		{rule("autoscaler: {zeroOrMaxNodeScaling: maybe}"), "pools[0].autoscaler.zeroOrMaxNodeScaling", "neither true nor false"},
		{rule("template: {labels: {a/b/c: x}}"), `pools[0].template.labels["a/b/c"]`, "not a valid key"},
		{rule("template: {labels: {a: x y}}"), "pools[0].template.labels.a", "not a label's value"},
		{rule("template: {taints: [spot=true]}"), "pools[0].template.taints[0]", "no effect"},
		{rule("template: {allocatable: {gpu: 1}}"), "pools[0].template.allocatable.gpu", "nvidia.com/gpu"},
		{rule("template: {allocatable: {memory: 16GB}}"), "pools[0].template.allocatable.memory", "not an amount"},
		{rule("template: {allocatable: {memory: 512m}}"), "pools[0].template.allocatable.memory", "thousandths"},
		{rule("template: {allocatable: {cpu: -1}}"), "pools[0].template.allocatable.cpu", "not an amount"},
		{rule("template: {allocatable: {cpu: 1e-999999999}}"), "pools[0].template.allocatable.cpu", "not an amount"},

		{rule("targetUtilization: 0"), "pools[0].targetUtilization", "write off"},
		{rule("maxNodeAge: 7d"), "pools[0].maxNodeAge", "24h"},
		{rule("consolidateAfter: 0s"), "pools[0].consolidateAfter", "longer than zero"},
		{rule("consolidateAfter: Never"), "pools[0].consolidateAfter", "not a duration"},
		{rule("removals: {minInterval: -1m}"), "pools[0].removals.minInterval", "not a duration"},
		{rule(`removals: {windows: [{start: "@daily"}]}`), "pools[0].removals.windows[0].duration", "required"},
		{rule(`schedules: [{start: "@daily", duration: 1h}]`), "pools[0].schedules[0].min", "required"},
		{rule(`max: 2, schedules: [{start: "@daily", duration: 1h, min: 3}]`), "pools[0].schedules[0].min", "above this entry's max"},
		{rule(`schedules: [{start: "@daily", duration: 1h, min: 3, timeZone: Berlin}]`), "pools[0].schedules[0].timeZone", "IANA"},
		{rule(`schedules: [{start: "@daily", duration: 1h, min: 3, timeZone: Local}]`), "pools[0].schedules[0].timeZone", "IANA"},
		{start("08:00"), "pools[0].schedules[0].start", "not a cron line"},
		{start("0 0 8 * * *"), "pools[0].schedules[0].start", "exactly 5 fields"},
		{start("0 8 30 2 *"), "pools[0].schedules[0].start", "never"},
		{start(", * * * *"), "pools[0].schedules[0].start", "never"},
		{start("@every 1h"), "pools[0].schedules[0].start", "no fixed start"},
		{start("TZ=UTC"), "pools[0].schedules[0].start", "put that in timeZone"},
	} {
		_, err := fileSource("c.yaml").Parse([]byte(c.text))
		problems, _ := errors.AsType[config.ProblemsError](err)
		if len(problems) != 1 || problems[0].Source != "c.yaml" || problems[0].Field != c.field || !strings.Contains(problems[0].Cause, c.cause) {
			t.Errorf("%q:\n got %v\nwant one problem in %q, about %q", c.text, err, c.field, c.cause)
		}
	}
}

func TestLimits(t *testing.T) {
	atLimit := header + "#" + strings.Repeat("x", config.MaxFileSize-len(header)-1)
	parse(t, atLimit)

	repeat := func(item string) string { return "[" + strings.Repeat(item+",", 2000) + "]" }
	for name, c := range map[string]struct{ text, want string }{
		"a byte too many":        {atLimit + "x", "limit of 1 MiB"},
		"aliases that multiply":  {header + "pools: [&p {match: a, template: {taints: " + repeat("a:NoSchedule") + "}}, " + repeat("*p")[1:], "more than 200000 values"},
		"a merge with itself":    {header + "guard: &g {<<: *g}", "more than 200000 values"},
		"a long value, repeated": {header + "pools: [{match: a, template: {taints: [&t " + strings.Repeat("a", 500_000) + ", " + repeat("*t")[1:] + "}}]", "more than 200000 values"},
		"very many mistakes":     {header + "pools: " + repeat("1"), "and 1950 more"},
	} {
		path := filepath.Join(t.TempDir(), "c.yaml")
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := fileSource(path).Load(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %.200v, want %q", name, err, c.want)
		}
	}
}

func TestLaterRulesWin(t *testing.T) {
	cfg := parse(t, header+`pools:
  - match: "*"
    max: 10
    template: {labels: {a: "1", b: "1"}}
    targetUtilization: 70%
    maxNodeAge: 24h
    consolidateAfter: 10m
    schedules: [{start: "@daily", duration: 1h, min: 2}]
    removals: {minInterval: 30m, windows: [{start: "@daily", duration: 1h}]}
  - {match: batch, max: 0, template: {labels: {b: "2"}}, removals: {minInterval: 1h}}
  - {match: system, targetUtilization: off, maxNodeAge: false, consolidateAfter: off, schedules: [], removals: {minInterval: "Off", windows: []}}
  - {match: typo}
`)
	batch := config.GroupRef{Name: "eks-batch-1a2b", Alias: "batch"}
	want := cfg.Pools[0].Pool
	want.Max, want.Removals.MinInterval, want.Template.Labels = new(0), time.Hour, map[string]string{"a": "1", "b": "2"}
	if diff := cmp.Diff(want, cfg.Pools.For(batch), sameConfig); diff != "" {
		t.Error(diff)
	}
	system := config.GroupRef{Name: "system"}
	if diff := cmp.Diff(config.Policy{}, cfg.Pools.For(system).Policy, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("a policy that was turned off is still on: %s", diff)
	}
	if diff := cmp.Diff([]string{"typo"}, cfg.Pools.Unmatched([]config.GroupRef{batch, system})); diff != "" {
		t.Error(diff)
	}
}
