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
	// sweepLifetime is how long one sweep serves a round of groups. The built-in
	// provider keeps a template for 10 to 20 minutes.
	sweepLifetime = 20 * time.Minute
	// versionsPerCall is DescribeLaunchTemplateVersions' largest page.
	versionsPerCall = 200
)

// aliases finds what $Latest and $Default stand for. One sweep of the account
// answers for all groups, but for each only once, and for none that has just
// changed: those want news. The zero value is ready.
type aliases struct {
	mu      sync.Mutex
	sweptAt time.Time
	// templates are by ID.
	templates map[string]aliasTargets
	served    map[aliasQuestion]bool
	// revisions holds each group's MachineRevision when it last asked.
	revisions memo[string, string]
}

type aliasTargets struct{ latest, byDefault int64 }

type aliasQuestion struct {
	group  string
	source source
}

// resolve returns s with a version number, or unchanged if the sweep has none.
func (a *aliases) resolve(ctx context.Context, client *ec2.Client, group cloud.Group, s source) source {
	a.mu.Lock()
	defer a.mu.Unlock()
	question := aliasQuestion{group.ID, s}
	revision, asked := a.revisions.load(group.ID)
	a.revisions.store(group.ID, group.MachineRevision)
	if a.served[question] || asked && revision != group.MachineRevision || time.Since(a.sweptAt) >= sweepLifetime {
		a.templates, a.served, a.sweptAt = sweep(ctx, client), map[aliasQuestion]bool{}, time.Now()
	}
	a.served[question] = true

	number := a.templates[s.TemplateID].byDefault
	if s.Version == latestVersion {
		number = a.templates[s.TemplateID].latest
	}
	if number > 0 {
		s.Version = strconv.FormatInt(number, 10)
	}
	return s
}

// expiry is the same for all groups, so that the next sweep serves them all too.
func (a *aliases) expiry() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.sweptAt.Add(sweepLifetime)
}

// sweep returns nothing if it fails. Each template is then asked for by itself,
// which reports the cause to the group concerned.
func sweep(ctx context.Context, client *ec2.Client) map[string]aliasTargets {
	templates := map[string]aliasTargets{}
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
