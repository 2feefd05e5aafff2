package gce

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	// A project may be scoped to a domain, as in example.com:acme.
	projectPattern = `[a-z0-9][-a-z0-9.:]*`
	regionPattern  = `[a-z]+(?:-[a-z]+)+[0-9]+`
	zonePattern    = regionPattern + `-[a-z0-9]+`
	namePattern    = `[a-z][-a-z0-9]{0,62}`
)

var (
	validProject  = regexp.MustCompile(`^` + projectPattern + `$`)
	validLocation = regexp.MustCompile(`^(` + regionPattern + `)(-[a-z0-9]+)?$`)
	validName     = regexp.MustCompile(`^` + namePattern + `$`)
	resourceURL   = regexp.MustCompile(`(?:^|/)projects/(` + projectPattern + `)/(?:zones/(` + zonePattern + `)|regions/(` + regionPattern + `)|global)/([a-z]+)/(` + namePattern + `)/?$`)
	providerID    = regexp.MustCompile(`^gce://(` + projectPattern + `)/(` + zonePattern + `)/(` + namePattern + `)$`)
)

// The collections of the resources that nodeweir refers to.
const (
	instanceGroups        = "instanceGroups"
	instanceGroupManagers = "instanceGroupManagers"
	instanceTemplates     = "instanceTemplates"
	instances             = "instances"
	autoscalers           = "autoscalers"
)

// location is a zone or a region. It is empty for a global resource.
type location string

func (l location) valid() bool { return validLocation.MatchString(string(l)) }

func (l location) region() location {
	if match := validLocation.FindStringSubmatch(string(l)); match != nil {
		return location(match[1])
	}
	return ""
}

func (l location) isRegion() bool { return l != "" && l == l.region() }

// covers reports whether other is l, or a zone of it.
func (l location) covers(other location) bool { return l == other || l == other.region() }

func (l location) path() string {
	switch {
	case l == "":
		return "global"
	case l.isRegion():
		return "regions/" + string(l)
	}
	return "zones/" + string(l)
}

// ref names a resource. Its parts are checked, so they are safe in a URL or a
// suggested command.
type ref struct {
	project  string
	location location
	name     string
}

// parseRef reads a full or partial URL of a resource in one of the collections.
func parseRef(url string, collections ...string) (ref, bool) {
	match := resourceURL.FindStringSubmatch(strings.ToLower(strings.TrimSpace(url)))
	for _, collection := range collections {
		if match != nil && strings.EqualFold(match[4], collection) {
			return ref{project: match[1], location: location(match[2] + match[3]), name: match[5]}, true
		}
	}
	return ref{}, false
}

func parseGroupURL(url string) (ref, error) {
	group, ok := parseRef(url, instanceGroups, instanceGroupManagers)
	if !ok || group.location == "" {
		return ref{}, fmt.Errorf("%q is not the URL of a group: write https://www.googleapis.com/compute/v1/projects/PROJECT/zones/ZONE/instanceGroups/NAME, or regions/REGION for a regional one", url)
	}
	return group, nil
}

func parseProviderID(id string) (ref, error) {
	match := providerID.FindStringSubmatch(id)
	if match == nil {
		return ref{}, fmt.Errorf("%q is not of the form gce://PROJECT/ZONE/NAME", id)
	}
	return ref{project: match[1], location: location(match[2]), name: match[3]}, nil
}

func (r ref) scope() string { return "projects/" + r.project + "/" + r.location.path() }

func (r ref) path(collection string) string { return r.scope() + "/" + collection + "/" + r.name }

func (r ref) url(collection string) string {
	return "https://www.googleapis.com/compute/v1/" + r.path(collection)
}

func (r ref) groupID() string { return r.url(instanceGroups) }

func (r ref) providerID() string { return "gce://" + r.String() }

func (r ref) String() string { return r.project + "/" + string(r.location) + "/" + r.name }

// gcloud spells a command on a managed instance group.
func (r ref) gcloud(verb, flags string) string {
	kind := "zone"
	if r.location.isRegion() {
		kind = "region"
	}
	return fmt.Sprintf("gcloud compute instance-groups managed %s %s %s --%s=%s --project=%s", verb, r.name, flags, kind, r.location, r.project)
}
