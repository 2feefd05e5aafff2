package gce

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"strings"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
)

// api hides that Compute Engine has a zonal and a regional version of each method. Its
// methods make one attempt.
type api struct{ *compute.Service }

func connect(ctx context.Context, endpoint string, overrides []option.ClientOption) (api, error) {
	options, err := clientOptions(compute.ComputeScope, endpoint, "")
	if err != nil {
		return api{}, err
	}
	// The credentials keep this context to renew their token.
	service, err := compute.NewService(context.WithoutCancel(ctx), append(options, overrides...)...)
	if err != nil {
		return api{}, fmt.Errorf("finding credentials (set GOOGLE_APPLICATION_CREDENTIALS, or give the VM or pod a service account): %w", err)
	}
	return api{service}, nil
}

// clientOptions replaces the endpoint's path with the given one, if any.
func clientOptions(scope, endpoint, path string) ([]option.ClientOption, error) {
	options := []option.ClientOption{option.WithScopes(scope), option.WithUserAgent("nodeweir")}
	if endpoint == "" {
		return options, nil
	}
	base, err := parseEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	base.Path = cmp.Or(path, base.Path)
	if base.Scheme == "http" {
		options = append(options, option.WithoutAuthentication())
	}
	return append(options, option.WithEndpoint(base.String())), nil
}

func parseEndpoint(endpoint string) (*url.URL, error) {
	base, err := url.Parse(strings.TrimSpace(endpoint))
	if err != nil || base.Host == "" || base.Scheme != "https" && base.Scheme != "http" {
		return nil, fmt.Errorf("endpoint %q is not a URL: write https://HOST", endpoint)
	}
	loopback := strings.EqualFold(base.Hostname(), "localhost") || net.ParseIP(base.Hostname()).IsLoopback()
	if base.Scheme == "http" && !loopback {
		return nil, fmt.Errorf("endpoint %q would carry credentials in the clear: plain http is for loopback only", endpoint)
	}
	if base.Path = strings.TrimSuffix(base.Path, "/") + "/"; base.Path == "/" {
		base.Path = "/compute/v1/"
	}
	return base, nil
}

func (a api) listGroups(ctx context.Context, project string) ([]*compute.InstanceGroupManagerAggregatedList, error) {
	var pages []*compute.InstanceGroupManagerAggregatedList
	err := a.InstanceGroupManagers.AggregatedList(project).Pages(ctx, func(page *compute.InstanceGroupManagerAggregatedList) error {
		pages = append(pages, page)
		return nil
	})
	return pages, err
}

func (a api) getGroup(ctx context.Context, r ref) (*compute.InstanceGroupManager, error) {
	if r.location.isRegion() {
		return a.RegionInstanceGroupManagers.Get(r.project, string(r.location), r.name).Context(ctx).Do()
	}
	return a.InstanceGroupManagers.Get(r.project, string(r.location), r.name).Context(ctx).Do()
}

func (a api) listManagedInstances(ctx context.Context, r ref) ([]*compute.ManagedInstance, error) {
	var members []*compute.ManagedInstance
	if r.location.isRegion() {
		err := a.RegionInstanceGroupManagers.ListManagedInstances(r.project, string(r.location), r.name).
			Pages(ctx, func(page *compute.RegionInstanceGroupManagersListInstancesResponse) error {
				members = append(members, page.ManagedInstances...)
				return nil
			})
		return members, err
	}
	err := a.InstanceGroupManagers.ListManagedInstances(r.project, string(r.location), r.name).
		Pages(ctx, func(page *compute.InstanceGroupManagersListManagedInstancesResponse) error {
			members = append(members, page.ManagedInstances...)
			return nil
		})
	return members, err
}

func (a api) getAutoscaler(ctx context.Context, r ref) (*compute.Autoscaler, error) {
	if r.location.isRegion() {
		return a.RegionAutoscalers.Get(r.project, string(r.location), r.name).Context(ctx).Do()
	}
	return a.Autoscalers.Get(r.project, string(r.location), r.name).Context(ctx).Do()
}

func (a api) getTemplate(ctx context.Context, r ref) (*compute.InstanceTemplate, error) {
	if r.location.isRegion() {
		return a.RegionInstanceTemplates.Get(r.project, string(r.location), r.name).Context(ctx).Do()
	}
	return a.InstanceTemplates.Get(r.project, r.name).Context(ctx).Do()
}

func (a api) getMachineType(ctx context.Context, r ref) (*compute.MachineType, error) {
	return a.MachineTypes.Get(r.project, string(r.location), r.name).Context(ctx).Do()
}

func (a api) waitFor(ctx context.Context, operation ref) (*compute.Operation, error) {
	if operation.location.isRegion() {
		return a.RegionOperations.Wait(operation.project, string(operation.location), operation.name).Context(ctx).Do()
	}
	return a.ZoneOperations.Wait(operation.project, string(operation.location), operation.name).Context(ctx).Do()
}

// mutation is one write request. Compute Engine ignores a repeat that has the same requestId parameter.
type mutation struct {
	// key is the same for the same change.
	key  string
	send func(ctx context.Context, requestID string) (*compute.Operation, error)
}

func (a api) resize(r ref, from, size int) mutation {
	return mutation{fmt.Sprint("resize ", from, size), func(ctx context.Context, requestID string) (*compute.Operation, error) {
		if r.location.isRegion() {
			return a.RegionInstanceGroupManagers.Resize(r.project, string(r.location), r.name, int64(size)).RequestId(requestID).Context(ctx).Do()
		}
		return a.InstanceGroupManagers.Resize(r.project, string(r.location), r.name, int64(size)).RequestId(requestID).Context(ctx).Do()
	}}
}

func (a api) createInstances(r ref, names []string) mutation {
	configs := make([]*compute.PerInstanceConfig, len(names))
	for i, name := range names {
		configs[i] = &compute.PerInstanceConfig{Name: name}
	}
	return mutation{fmt.Sprint("create", names), func(ctx context.Context, requestID string) (*compute.Operation, error) {
		if r.location.isRegion() {
			request := &compute.RegionInstanceGroupManagersCreateInstancesRequest{Instances: configs}
			return a.RegionInstanceGroupManagers.CreateInstances(r.project, string(r.location), r.name, request).RequestId(requestID).Context(ctx).Do()
		}
		request := &compute.InstanceGroupManagersCreateInstancesRequest{Instances: configs}
		return a.InstanceGroupManagers.CreateInstances(r.project, string(r.location), r.name, request).RequestId(requestID).Context(ctx).Do()
	}}
}

// deleteInstances sets skipInstancesOnValidationError. Without it, one instance that has
// left the group or is being deleted fails the whole request
// (instanceGroupManagers.deleteInstances).
func (a api) deleteInstances(r ref, members []string) mutation {
	return mutation{fmt.Sprint("delete", members), func(ctx context.Context, requestID string) (*compute.Operation, error) {
		if r.location.isRegion() {
			request := &compute.RegionInstanceGroupManagersDeleteInstancesRequest{Instances: members, SkipInstancesOnValidationError: true}
			return a.RegionInstanceGroupManagers.DeleteInstances(r.project, string(r.location), r.name, request).RequestId(requestID).Context(ctx).Do()
		}
		request := &compute.InstanceGroupManagersDeleteInstancesRequest{Instances: members, SkipInstancesOnValidationError: true}
		return a.InstanceGroupManagers.DeleteInstances(r.project, string(r.location), r.name, request).RequestId(requestID).Context(ctx).Do()
	}}
}
