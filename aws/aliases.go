package aws

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	// aliasLifetime is how long one listing of the aliases is used. It matches the built-in
	// provider's longest (cloudprovider/aws/instance_type_cache.go).
	aliasLifetime = 20 * time.Minute
	// versionsPerCall is DescribeLaunchTemplateVersions' largest page.
	versionsPerCall = 200
)

// aliasResolver finds the versions that $Latest and $Default stand for. One listing of the
// account's launch templates serves every group. It lists again when a group asks a second
// time or has just changed, since such a group needs a fresh answer. The zero value is
// ready.
type aliasResolver struct {
	mu       sync.Mutex
	listedAt time.Time
	// templates is keyed by the launch template's ID.
	templates map[string]aliasVersions
	served    map[aliasLookup]bool
	// revisions has each group's MachineRevision when it last asked.
	revisions cache[string, string]
}

type aliasVersions struct{ latest, byDefault int64 }

type aliasLookup struct {
	group string
	ref   launchRef
}

// resolve returns the reference with a version number, or unchanged if the listing has none.
func (a *aliasResolver) resolve(ctx context.Context, client *ec2.Client, group cloud.Group, ref launchRef) launchRef {
	a.mu.Lock()
	defer a.mu.Unlock()
	lookup := aliasLookup{group.ID, ref}
	revision, asked := a.revisions.load(group.ID)
	a.revisions.store(group.ID, group.MachineRevision)
	if a.served[lookup] || asked && revision != group.MachineRevision || time.Since(a.listedAt) >= aliasLifetime {
		a.templates, a.served, a.listedAt = listAliases(ctx, client), map[aliasLookup]bool{}, time.Now()
	}
	a.served[lookup] = true

	number := a.templates[ref.TemplateID].byDefault
	if ref.Version == latestVersion {
		number = a.templates[ref.TemplateID].latest
	}
	if number > 0 {
		ref.Version = strconv.FormatInt(number, 10)
	}
	return ref
}

// expiry is the same for all groups, so that the next listing serves them all too.
func (a *aliasResolver) expiry() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.listedAt.Add(aliasLifetime)
}

// listAliases returns the latest and default versions of every launch template, which
// DescribeLaunchTemplateVersions gives if no template is named. It returns nil if that fails. Each template is
// then read by itself, so that the error reaches the group concerned.
func listAliases(ctx context.Context, client *ec2.Client) map[string]aliasVersions {
	templates := map[string]aliasVersions{}
	pages := ec2.NewDescribeLaunchTemplateVersionsPaginator(client, &ec2.DescribeLaunchTemplateVersionsInput{
		Versions:   []string{latestVersion, defaultVersion},
		MaxResults: aws.Int32(versionsPerCall),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil
		}
		for _, version := range page.LaunchTemplateVersions {
			id, number := aws.ToString(version.LaunchTemplateId), aws.ToInt64(version.VersionNumber)
			targets := templates[id]
			targets.latest = max(targets.latest, number)
			if aws.ToBool(version.DefaultVersion) {
				targets.byDefault = number
			}
			templates[id] = targets
		}
	}
	return templates
}
