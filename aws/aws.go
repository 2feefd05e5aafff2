// Package aws translates EC2 Auto Scaling groups to the cloud interface.
//
// Groups and instances have the IDs that the autoscaler's built-in provider
// gives them, and the same tags describe their nodes.
//
// Comments cite an API action by name. Its page is API_NAME.html under
// https://docs.aws.amazon.com/autoscaling/ec2/APIReference/ or, for EC2,
// https://docs.aws.amazon.com/AWSEC2/latest/APIReference/. Paths that start with
// cloudprovider/ are in Cluster Autoscaler.
package aws

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// attemptTimeout bounds one HTTP request, which the SDK leaves unbounded.
const attemptTimeout = 30 * time.Second

// Cloud is the selected Auto Scaling groups of one account and region.
type Cloud struct {
	selection Config
	region    string
	log       *slog.Logger

	autoscaling     *autoscaling.Client
	eks             *eks.Client
	pricing         *pricing.Client
	catalog         *catalog
	optionalActions *optionalActions
	protection      protection
	specRefreshes   refreshSchedule
	// nodegroups has EKS's last answers, which stand in for it until retryEKSAt.
	nodegroups cache[string, ekstypes.Nodegroup]
	retryEKSAt atomic.Pointer[time.Time]
	// writePermitted has the groups that this process has resized, which proves that its role may.
	writePermitted cache[string, struct{}]

	mu sync.Mutex
	// described is each group as AWS last reported it, for the details that a
	// cloud.Group has no room for.
	described map[string]astypes.AutoScalingGroup
}

var _ cloud.Cloud = (*Cloud)(nil)

// New prepares clients with the SDK's default credential chain and settings,
// which the options override. It calls no API.
func New(ctx context.Context, selection Config, log *slog.Logger, options ...func(*sdkconfig.LoadOptions) error) (*Cloud, error) {
	sdk, err := loadSDKConfig(ctx, selection, options)
	if err != nil {
		return nil, err
	}
	log = log.With("cloud", "aws", "region", sdk.Region)
	groups := autoscaling.NewFromConfig(sdk)
	optional := newOptionalActions(log)
	return &Cloud{
		selection:       selection,
		region:          sdk.Region,
		log:             log,
		autoscaling:     groups,
		eks:             eks.NewFromConfig(sdk),
		pricing:         newPricingClient(sdk),
		catalog:         &catalog{ec2: ec2.NewFromConfig(sdk), autoscaling: groups, optionalActions: optional},
		optionalActions: optional,
		protection:      protection{mutex: make(chan struct{}, 1), stores: []protectionStore{{newMemoryStore()}}},
		described:       map[string]astypes.AutoScalingGroup{},
	}, nil
}

func loadSDKConfig(ctx context.Context, selection Config, overrides []func(*sdkconfig.LoadOptions) error) (aws.Config, error) {
	options := append([]func(*sdkconfig.LoadOptions) error{
		sdkconfig.WithRegion(selection.Region),
		sdkconfig.WithBaseEndpoint(selection.Endpoint),
		sdkconfig.WithAppID("nodeweir"),
		sdkconfig.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(attemptTimeout)),
	}, overrides...)
	sdk, err := sdkconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return aws.Config{}, fmt.Errorf("load the AWS SDK's settings: %w", err)
	}
	if sdk.Region == "" {
		if sdk, err = sdkconfig.LoadDefaultConfig(ctx, append(options, sdkconfig.WithEC2IMDSRegion())...); err != nil {
			return aws.Config{}, fmt.Errorf("no AWS region: set AWS_REGION, or `region` in a config file (asking instance metadata failed: %w)", err)
		}
	}
	if selection.RoleARN != "" {
		role := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(sdk), selection.RoleARN, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = "nodeweir"
		})
		sdk.Credentials = aws.NewCredentialsCache(role, func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute })
	}
	return sdk, nil
}
