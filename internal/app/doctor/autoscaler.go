package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

const (
	// firstHonoringVeto is the autoscaler's first minor release that treats an
	// expander's empty answer as a veto.
	firstHonoringVeto = 32
	// firstWithFrequentLoops is the first that has --frequent-loops-enabled on by default.
	firstWithFrequentLoops = 35
	// maxTemplateCacheExpiry is the longest time for which the autoscaler should use its
	// copy of a deleted node in place of nodeweir's template.
	maxTemplateCacheExpiry = time.Hour
)

// builtInBalancingExceptions are the labels that the autoscaler ignores when
// it compares groups, but only with its own AWS or GCE provider. See
// CreateAwsNodeInfoComparator and CreateGceNodeInfoComparator in its processors/nodegroupset.
var builtInBalancingExceptions = []string{
	"alpha.eksctl.io/instance-id", "alpha.eksctl.io/nodegroup-name", "eks.amazonaws.com/nodegroup", "k8s.amazonaws.com/eniConfig",
	"lifecycle", "topology.ebs.csi.aws.com/zone", "topology.gke.io/zone", "topology.k8s.aws/zone-id",
}

func autoscalerVersion(s *snapshot) ([]Finding, error) {
	ca, release, err := s.autoscalerRelease()
	if err != nil {
		return nil, err
	}
	server, err := version.ParseGeneric(s.serverVersion)
	if err != nil {
		return nil, fmt.Errorf("the cluster's version: %w", err)
	}
	var findings []Finding
	if release.Minor() < firstWithAllOptions && ca.provider() == externalProvider {
		findings = s.unsupportedOptions(ca)
	}
	finding := Finding{Object: ca.workload.String(), Fix: fmt.Sprintf("run Cluster Autoscaler 1.%d", max(server.Minor(), firstHonoringVeto))}
	switch {
	case release.Minor() < firstHonoringVeto:
		finding.Severity = Wastes
		finding.Problem = fmt.Sprintf("Cluster Autoscaler %s ignores an expander's veto", release)
		finding.Effect = "it orders nodes although the guard has vetoed every option"
	case release.Minor() != server.Minor() && server.Minor() >= firstHonoringVeto:
		finding.Severity = Warning
		finding.Problem = fmt.Sprintf("Cluster Autoscaler %s runs on Kubernetes %d.%d", release, server.Major(), server.Minor())
		finding.Effect = "it simulates another release's scheduler, and may misjudge where pods fit"
	default:
		return findings, nil
	}
	return append(findings, finding), nil
}

func autoscalerFlags(s *snapshot) ([]Finding, error) {
	ca, err := s.autoscaler()
	if err != nil {
		return nil, err
	}
	rules := []func(*snapshot, *component) *Finding{scaleDownFlag}
	// Until nodeweir is installed, it is no mistake that the autoscaler does not use it.
	if s.status.Server != nil || ca.nodeweirScore() > 0 {
		rules = append(rules, providerFlag, expanderFlags)
	}
	if ca.provider() == externalProvider {
		rules = append(rules, minSizeFlag, localDelayFlag, waitFlags, longCacheFlag, balancingFlags, selectionFlags)
	} else if ca.provider() != unknownValue && ca.nodeweirScore() > 0 && !s.isProvider() {
		rules = append(rules, shortCacheFlag)
	}
	var findings []Finding
	for _, rule := range rules {
		if finding := rule(s, ca); finding != nil {
			finding.Object = ca.workload.String()
			findings = append(findings, *finding)
		}
	}
	if ca.provider() == unknownValue || ca.flags.valueOr("expander", "") == unknownValue {
		err = fmt.Errorf("%s takes its --cloud-provider or --expander from a variable whose value is not in the pod", ca.workload)
	}
	return findings, err
}

func providerFlag(s *snapshot, ca *component) *Finding {
	switch provider := ca.provider(); {
	case provider == externalProvider && s.status.Server != nil && s.status.Server.ExpanderOnly && ca.hasSidecar:
		return &Finding{
			Severity: Blocks, Problem: "it has --cloud-provider=externalgrpc, but its nodeweir runs with --expander-only",
			Effect: "no provider answers, so no pool grows or shrinks",
			Fix:    "remove --expander-only from nodeweir, or give the autoscaler its built-in provider back",
		}
	case provider == externalProvider && ca.flags.valueOr("cloud-config", "") == "":
		return &Finding{
			Severity: Blocks, Problem: "it has --cloud-provider=externalgrpc and no --cloud-config",
			Effect: "it exits at start",
			Fix:    "set --cloud-config to the cloud-config.yaml in nodeweir's --tls-dir",
		}
	case provider != externalProvider && provider != unknownValue && s.isProvider():
		return &Finding{
			Severity: Wastes, Problem: fmt.Sprintf("it uses its built-in %s provider, although nodeweir serves one", provider),
			Effect: "no increase is trimmed, and nodeweir's bounds and pool policies do nothing",
			Fix:    "set --cloud-provider=externalgrpc and --cloud-config, or run nodeweir with --expander-only",
		}
	}
	return nil
}

func expanderFlags(s *snapshot, ca *component) *Finding {
	chain := ca.expanders()
	position := slices.Index(chain, "grpc")
	others := slices.DeleteFunc(slices.Clone(chain), func(name string) bool { return name == "grpc" })
	guardFirst := "set --expander=" + phrase.ShellWord("grpc,"+strings.Join(others, ","))
	switch {
	case position >= 0 && ca.flags.valueOr("grpc-expander-cert", "") == "":
		return &Finding{
			Severity: Blocks, Problem: "it has the grpc expander and no --grpc-expander-cert",
			Effect: "it exits at start", Fix: "set --grpc-expander-cert to the ca.crt in nodeweir's --tls-dir",
		}
	case chain[0] == unknownValue, s.status.Server != nil && config.Mode(s.status.Server.Guard.Mode) == config.Disabled:
		return nil
	case position < 0:
		return &Finding{
			Severity: Wastes, Problem: "grpc is not among its expanders",
			Effect: "the guard is never asked", Fix: guardFirst + " with --grpc-expander-url and --grpc-expander-cert",
		}
	case ca.flags.valueOr("grpc-expander-url", "") == "":
		return &Finding{
			Severity: Wastes, Problem: "it has the grpc expander and no --grpc-expander-url",
			Effect: "the guard is never asked", Fix: "set --grpc-expander-url to nodeweir's --expander-address",
		}
	case position > 0:
		return &Finding{
			Severity: Wastes, Problem: "grpc is not the first of its expanders",
			Effect: "the guard is not asked once an earlier expander has left one option, which is nearly always", Fix: guardFirst,
		}
	case len(others) == 0:
		return &Finding{
			Severity: Warning, Problem: "grpc is its only expander",
			Effect: "it picks at random among the pools that the guard allows", Fix: "set --expander=grpc,least-waste",
		}
	}
	return nil
}

func scaleDownFlag(_ *snapshot, ca *component) *Finding {
	if !ca.flags.isSetTo("scale-down-enabled", false) {
		return nil
	}
	return &Finding{Severity: Wastes, Problem: "it has --scale-down-enabled=false", Effect: "no node is ever removed", Fix: "remove the flag"}
}

func (s *snapshot) poolsThatRaiseMin() (names []string) {
	for _, pool := range s.status.Pools {
		if pool.RaisesMin {
			names = append(names, pool.Name)
		}
	}
	return names
}

func minSizeFlag(s *snapshot, ca *component) *Finding {
	const flag = "enforce-node-group-min-size"
	pools := s.poolsThatRaiseMin()
	switch {
	case ca.flags.isSetTo(flag, true), ca.flags.valueOr(flag, "") == unknownValue, len(pools) == 0 && !s.isEnforcingProvider():
		return nil
	case len(pools) == 0:
		return &Finding{
			Severity: Warning, Problem: "it lacks --" + flag,
			Effect: "a pod stays pending if it would fit a new node of a pool, but not the outdated or tainted node that the autoscaler copies", Fix: "add --" + flag,
		}
	}
	return &Finding{
		Severity: Blocks, Problem: fmt.Sprintf("it lacks --%s, which the policy of %s needs", flag, phrase.Named("pool", pools)),
		Effect: "no node is added for headroom or a schedule, or to replace another", Fix: "add --" + flag,
	}
}

func localDelayFlag(s *snapshot, ca *component) *Finding {
	const flag = "scale-down-delay-type-local"
	pools := s.poolsThatRaiseMin()
	if len(pools) == 0 || len(s.status.Pools) == 1 || ca.flags.isSetTo(flag, true) || ca.flags.valueOr(flag, "") == unknownValue {
		return nil
	}
	return &Finding{
		Severity: Warning, Problem: fmt.Sprintf("it lacks --%s, and the policy of %s adds nodes", flag, phrase.Named("pool", pools)),
		Effect: "each such node postpones scale-down in every pool", Fix: "add --" + flag,
	}
}

// waitFlags checks for the waits that the guard makes needless.
func waitFlags(s *snapshot, ca *component) *Finding {
	var missing, effects []string
	// The autoscaler exits if the name is not among --allowed-scheduler-names.
	if ca.flags.valueOr("bypassed-scheduler-names", "") == "" && len(ca.flags["allowed-scheduler-names"]) == 0 {
		missing, effects = append(missing, "--bypassed-scheduler-names=default-scheduler"), append(effects, "for new pods to be 2 s old, or 30 s with a GPU")
	}
	const frequent = "frequent-loops-enabled"
	release, err := ca.release()
	if ca.flags.isSetTo(frequent, false) || len(ca.flags[frequent]) == 0 && err == nil && release.Minor() < firstWithFrequentLoops {
		missing, effects = append(missing, "--"+frequent+"=true"), append(effects, "for its scan interval before each pool that it grows")
	}
	if len(ca.flags["kube-client-qps"]) == 0 {
		missing, effects = append(missing, "--kube-client-qps=50 --kube-client-burst=100"), append(effects, "for its own limit of 5 API calls a second")
	}
	if len(missing) == 0 || !s.isEnforcingProvider() {
		return nil
	}
	return &Finding{
		Severity: Warning, Problem: "it waits " + strings.Join(effects, "; and "),
		Effect: "nodes are ordered later than they could be", Fix: "add " + strings.Join(missing, " "),
	}
}

func (s *snapshot) isEnforcingProvider() bool {
	return s.isProvider() && config.Mode(s.status.Server.Guard.Mode) == config.Enforce
}

func longCacheFlag(_ *snapshot, ca *component) *Finding {
	expiry, err := ca.templateCacheExpiry()
	if err != nil || expiry <= maxTemplateCacheExpiry {
		return nil
	}
	return &Finding{
		Severity: Warning, Problem: fmt.Sprintf("its --%s is %s", cacheExpiryFlag, phrase.Age(expiry)),
		Effect: "for that long it uses an empty pool's last node as the template, in place of nodeweir's",
		Fix:    "set --" + cacheExpiryFlag + "=1m",
	}
}

// shortCacheFlag checks an autoscaler with a built-in provider. That provider does
// not learn from real nodes, so it depends on the autoscaler's cache of them.
func shortCacheFlag(_ *snapshot, ca *component) *Finding {
	expiry, err := ca.templateCacheExpiry()
	if err != nil || expiry > maxTemplateCacheExpiry {
		return nil
	}
	return &Finding{
		Severity: Warning, Problem: fmt.Sprintf("its --%s is %s, although nodeweir is not its provider", cacheExpiryFlag, phrase.Age(expiry)),
		Effect: "it soon forgets an empty pool's nodes, and no longer grows the pool for a label or a resource that the cloud does not declare",
		Fix:    "remove the flag until it has --cloud-provider=externalgrpc",
	}
}

func balancingFlags(s *snapshot, ca *component) *Finding {
	ignored := ca.flags["balancing-ignore-label"]
	if !ca.flags.isSetTo("balance-similar-node-groups", true) || len(ca.flags["balancing-label"]) > 0 || slices.Contains(ignored, unknownValue) {
		return nil
	}
	var labels, fix []string
	for _, label := range builtInBalancingExceptions {
		if !slices.Contains(ignored, label) && s.poolsDifferIn(label) {
			labels, fix = append(labels, label), append(fix, "--balancing-ignore-label="+label)
		}
	}
	if len(labels) == 0 {
		return nil
	}
	return &Finding{
		Severity: Warning, Problem: "it balances similar pools, but the pools differ in " + phrase.All(labels),
		Effect: "unlike the built-in providers, externalgrpc does not ignore such labels, so those pools are not balanced",
		Fix:    "add " + strings.Join(fix, " "),
	}
}

// poolsDifferIn compares pools as the autoscaler does. It uses one of a pool's
// nodes, or the template if the pool has none.
func (s *snapshot) poolsDifferIn(label string) bool {
	values := map[string]bool{}
	for _, pool := range s.status.Pools {
		if members := s.members[pool.ID]; len(members) > 0 {
			values[members[0].Labels[label]] = true
		} else if pool.Template != nil {
			values[pool.Template.Labels[label]] = true
		}
	}
	return len(values) > 1
}

func selectionFlags(_ *snapshot, ca *component) *Finding {
	if len(ca.flags["nodes"])+len(ca.flags["node-group-auto-discovery"]) == 0 {
		return nil
	}
	return &Finding{
		Severity: Warning, Problem: "it has --nodes or --node-group-auto-discovery",
		Effect: "with externalgrpc they do nothing: nodeweir selects the pools and sets their bounds",
		Fix:    "move them to nodeweir serve",
	}
}
