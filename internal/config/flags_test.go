package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/gce"
	"github.com/nodeweir/nodeweir/internal/config"
)

const compute = "https://www.googleapis.com/compute/v1/projects/acme/"

// withFile parses the pool flags, the clouds' own flags in args, and a file
// with the given `clouds` unless that is empty.
func withFile(pools config.Source, entries string, args ...string) (config.Config, error) {
	source, flags := fileSource(""), pflag.NewFlagSet("", pflag.ContinueOnError)
	source.AddFlags(flags)
	source.Nodes, source.Discovery = pools.Nodes, pools.Discovery
	if err := flags.Parse(args); err != nil {
		return config.Config{}, err
	}
	if entries == "" {
		return source.Load()
	}
	source.File = "c.yaml"
	return source.Parse([]byte("apiVersion: nodeweir/v1\nclouds: " + entries))
}

func TestFlagsSelectGroups(t *testing.T) {
	for name, c := range map[string]struct {
		source config.Source
		args   []string
		file   string
		want   []config.Cloud
	}{
		"tags from repeated flags must all match": {
			source: config.Source{Discovery: []string{"asg:tag=enabled, cluster = a=b", "ASG:tag=aws:team="}},
			want:   []config.Cloud{&aws.Config{Tags: map[string]string{"enabled": "", "cluster": "a=b", "aws:team": ""}}},
		},
		"a name may contain colons and commas": {
			source: config.Source{Nodes: []string{"1:4:a:b,c"}},
			want:   []config.Cloud{&aws.Config{Names: []string{"a:b,c"}}},
		},
		"both clouds": {
			source: config.Source{
				Nodes:     []string{"0:1:" + compute + "zones/us-east1-b/instanceGroups/gpu", "0:1:asg"},
				Discovery: []string{"asg:tag=k", "mig:namePrefix=w-,min=0,max=3"},
			},
			args: []string{"--regional"},
			want: []config.Cloud{
				&aws.Config{Tags: map[string]string{"k": ""}, Names: []string{"asg"}},
				&gce.Config{Regional: true, NamePrefixes: []string{"w-"}, Names: []string{compute + "zones/us-east1-b/instanceGroups/gpu"}},
			},
		},
		"a bare name with a GCE project": {
			source: config.Source{Nodes: []string{"0:1:w"}},
			args:   []string{"--gce-project=acme", "--gce-location=US-central1"},
			want:   []config.Cloud{&gce.Config{Project: "acme", Locations: []string{"us-central1"}, Names: []string{"w"}}},
		},
		"the file gives the region": {
			source: config.Source{Nodes: []string{"0:1:w"}, Discovery: []string{"asg:tag=k"}},
			file:   "[{aws: {region: eu-west-1}}]",
			want:   []config.Cloud{&aws.Config{Region: "eu-west-1", Tags: map[string]string{"k": ""}, Names: []string{"w"}}},
		},
		"the file gives the project": {
			source: config.Source{Nodes: []string{"0:1:w"}, Discovery: []string{"mig:namePrefix=b,max=1"}},
			file:   "[{gce: {project: acme, namePrefix: a}}]",
			want:   []config.Cloud{&gce.Config{Project: "acme", NamePrefixes: []string{"a", "b"}, Names: []string{"w"}}},
		},
		"a flag's tags do not narrow the file's": {
			source: config.Source{Discovery: []string{"asg:tag=b"}},
			file:   "[{aws: {region: eu-west-1, tags: {a: }}}]",
			want: []config.Cloud{
				&aws.Config{Region: "eu-west-1", Tags: map[string]string{"a": ""}},
				&aws.Config{Region: "eu-west-1", Tags: map[string]string{"b": ""}},
			},
		},
	} {
		cfg, err := withFile(c.source, c.file, c.args...)
		if diff := cmp.Diff(c.want, cfg.Clouds); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestFlagsBoundOnlyTheirOwnGroups(t *testing.T) {
	cfg, err := withFile(config.Source{
		Nodes:     []string{"1:2:https://content.googleapis.com/compute/v1/projects/acme/zones/us-east1-b/instanceGroups/w-1", "3:4:a[1]*", "5:6:edited"},
		Discovery: []string{"mig:namePrefix=w-,min=7,max=8"},
	}, "[{aws: {names: [other]}}]\npools: [{match: edited, max: 9}]")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		group config.GroupRef
		want  string
	}{
		{config.GroupRef{Name: "w-1", ID: compute + "zones/us-east1-b/instanceGroups/w-1"}, "1..2"},
		{config.GroupRef{Name: "w-1", ID: compute + "zones/us-east1-c/instanceGroups/w-1"}, "7..8"},
		{config.GroupRef{Name: "w-1", ID: "w-1"}, "none"},
		{config.GroupRef{Name: "a[1]*"}, "3..4"},
		{config.GroupRef{Name: "a1x"}, "none"},
		{config.GroupRef{Name: "other", Alias: "edited"}, "..9"},
		{config.GroupRef{Name: "edited"}, "5..9"},
	} {
		got := "none"
		if settings := cfg.Pools.For(c.group); settings.Min != nil {
			got = fmt.Sprintf("%d..%d", *settings.Min, *settings.Max)
		} else if settings.Max != nil {
			got = fmt.Sprintf("..%d", *settings.Max)
		}
		if got != c.want {
			t.Errorf("%s %s: got bounds %s, want %s", c.group.Name, c.group.ID, got, c.want)
		}
	}
}

func TestBadFlags(t *testing.T) {
	nodes := func(specs ...string) config.Source { return config.Source{Nodes: specs} }
	discovery := func(specs ...string) config.Source { return config.Source{Discovery: specs} }
	for _, c := range []struct {
		source     config.Source
		file, want string
	}{
		{config.Source{}, "", "give --config, --nodes or"},
		{nodes("workers"), "", `--nodes="workers": write MIN:MAX:NAME`},
		{nodes("a:2:w", "1::w"), "", "min: \"a\" is not a number of nodes: write a whole number from 0 to 2147483647\n--nodes=\"1::w\": max:"},
		{nodes("3:2:w"), "", "min 3 is above max 2"},
		{nodes("1:2: "), "", "name: must not be empty"},
		{nodes("1:2:https://example.com/w"), "", "a group's URL ends"},
		{nodes("1:2:w"), "[{aws: {names: [a]}}, {aws: {names: [b]}}]", "several aws entries"},
		{nodes("1:2:w"), "[{gce: {names: [a]}}, {gce: {names: [b]}}]", "several gce entries"},
		{discovery("label:a=b"), "", "write asg:tag="},
		{discovery("asg:name=a"), "", "write asg:tag="},
		{discovery("asg:tag="), "", "must not be empty"},
		{discovery("asg:tag=enabled,"), "", "must not be empty"},
		{discovery("asg:tag=k=a", "asg:tag=k=b"), "", `cannot be both "a" and "b"`},
		{discovery("mig:namePrefix=,max=1"), "", "namePrefix:"},
		{discovery("mig:namePrefix=a.*,max=1"), "", "no wildcard"},
		{discovery("mig:namePrefix=a"), "", "max is required"},
		{discovery("mig:namePrefix=a,max=1,max=2"), "", `unexpected "max"`},
		{discovery("mig:namePrefix=a,maxNodes=1"), "", `unexpected "maxNodes"`},
	} {
		if _, err := withFile(c.source, c.file); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want %q", c.source, err, c.want)
		}
	}
}

func TestBadGCEFlags(t *testing.T) {
	for _, c := range []struct{ args, file, want string }{
		{"--nodes=0:1:w --gce-location=mars", "", `--gce-location="mars"`},
		{"--node-group-auto-discovery=asg:tag=k --gce-project=acme", "", "need a GCE group"},
		{"--gce-project=acme", "[{gce: {names: [a]}}]", "set project and locations in the config"},
	} {
		if _, err := withFile(config.Source{}, c.file, strings.Fields(c.args)...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.args, err, c.want)
		}
	}
}
