package gce

import (
	"regexp"
	"testing"
)

func TestGroupURLsGiveTheBuiltInProvidersID(t *testing.T) {
	const zonal = "https://www.googleapis.com/compute/v1/projects/acme/zones/us-central1-a/instanceGroups/workers"
	for url, want := range map[string]string{
		zonal: zonal,
		"https://content.googleapis.com/compute/v1/projects/acme/zones/us-central1-a/instanceGroups/workers": zonal,
		"projects/acme/zones/us-central1-a/instanceGroupManagers/workers":                                    zonal,
		" projects/ACME/zones/US-Central1-A/instancegroups/Workers/\r\n":                                     zonal,
		"projects/example.com:acme/regions/europe-west4/instanceGroups/w":                                    "https://www.googleapis.com/compute/v1/projects/example.com:acme/regions/europe-west4/instanceGroups/w",

		"projects/acme/global/instanceGroups/workers":                    "",
		"projects/acme/zones/us-central1/instanceGroups/workers":         "",
		"projects/acme/regions/us-central1-a/instanceGroups/workers":     "",
		"projects/acme/zones/us-central1-a/instances/workers":            "",
		"projects/acme/zones/us-central1-a/instanceGroups/workers?x=1":   "",
		"projects/acme/zones/us-central1-a/instanceGroups/workers; true": "",
		"projects/../zones/us-central1-a/instanceGroups/workers":         "",
	} {
		group, err := parseGroupURL(url)
		if (err == nil) != (want != "") || err == nil && group.groupID() != want {
			t.Errorf("%q gave %v, %v; want %q", url, group, err, want)
		}
	}
}

func TestEndpoints(t *testing.T) {
	for endpoint, want := range map[string]string{
		"https://compute.example.com":                  "https://compute.example.com/compute/v1/",
		"HTTPS://compute.example.com/compute/beta\r\n": "https://compute.example.com/compute/beta/",
		"http://127.0.0.1:8080/":                       "http://127.0.0.1:8080/compute/v1/",
		"http://[::1]:8080":                            "http://[::1]:8080/compute/v1/",
		"http://compute.example.com":                   "",
		"http://localhost.example.com":                 "",
		"compute.example.com":                          "",
	} {
		base, err := parseEndpoint(endpoint)
		if (err == nil) != (want != "") || err == nil && base.String() != want {
			t.Errorf("%q gave %v, %v; want %q", endpoint, base, err, want)
		}
	}
}

var shellSafe = regexp.MustCompile(`^[-a-z0-9.:= ]+$`)

func FuzzParseGroupURL(f *testing.F) {
	f.Add("https://www.googleapis.com/compute/v1/projects/acme/zones/us-central1-a/instanceGroups/workers")
	f.Add("projects/example.com:acme/regions/europe-west4/instanceGroupManagers/w/")
	f.Fuzz(func(t *testing.T, url string) {
		group, err := parseGroupURL(url)
		if err != nil {
			return
		}
		if again, err := parseGroupURL(group.groupID()); err != nil || again != group {
			t.Errorf("%v came back from its ID as %v, %v", group, again, err)
		}
		if command := group.gcloud("update", "--flag"); !shellSafe.MatchString(command) {
			t.Errorf("unsafe to paste: %q", command)
		}
	})
}

func FuzzParseProviderID(f *testing.F) {
	f.Add("gce://example.com:acme/us-central1-ai1a/workers-x7k2")
	f.Add("aws:///us-east-1a/i-0123")
	f.Fuzz(func(t *testing.T, id string) {
		instance, err := parseProviderID(id)
		if err != nil {
			return
		}
		if again, ok := parseRef(instance.url(instances), instances); !ok || again.providerID() != id {
			t.Errorf("%q came back from its URL as %q", id, again.providerID())
		}
	})
}
