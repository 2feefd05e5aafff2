package userdata

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// People also set up the kubelet with sed, jq, systemd drop-ins and installers that this
// package does not model. If such text mentions a setting, it may or may not take effect. So
// these patterns can widen a range, but never narrow one.

const (
	separator = `\\?["']?[ \t]*[=: ][ \t]*\\?["']?`
	label     = `[\w./-]+=[\w.` + kubelet.Unknown + `$-]*`
	taint     = `[\w./-]+(?:=[\w.-]*)?:\w+`
)

// A mention is a pattern, and what its submatches would do to the node.
type mention struct {
	pattern *regexp.Regexp
	apply   func(b *boot, match []string)
}

var mentions = []mention{
	{regexp.MustCompile(`(?i)use.max.pods` + separator + `false`), func(b *boot, _ []string) {
		b.Config.MaxPods = strconv.Itoa(kubelet.DefaultMaxPods)
	}},
	{regexp.MustCompile(`(?:--max-pods|[^\w-](?:max-pods|maxPods|MAX_PODS))(?:` + separator + `(\d+)\b|[^\w-]|$)|eni-max-pods\.txt`), func(b *boot, match []string) {
		b.Flags.MaxPods = cmp.Or(match[1], kubelet.Unknown)
	}},
	{regexp.MustCompile(`(--(?:kube-reserved|system-reserved|eviction-hard))[= ]\\?["']?((?:,?[\w.-]+[=<][\w.%]+)*)`), func(b *boot, match []string) {
		b.Flags = b.Flags.Merge(kubelet.ParseFlags(match[1] + "=" + cmp.Or(match[2], kubelet.Unknown)))
	}},
	{regexp.MustCompile(`(?:kube|system)Reserved\b|[^-](?:kube|system)-reserved[^\w-]|reservedSystemCPUs|--reserved-cpus|_to_reserve`), func(b *boot, _ []string) {
		b.Flags.KubeReserved = kubelet.Pairs(kubelet.Unknown)
	}},
	{regexp.MustCompile(`evictionHard|[^-]eviction-hard`), func(b *boot, _ []string) {
		b.Flags.EvictionHard = kubelet.Pairs(kubelet.Unknown)
	}},
	{regexp.MustCompile(`vm[./]nr_hugepages[ \t]*=?[ \t]*(\d*)`), func(b *boot, match []string) {
		b.setHugePages(defaultPageSize, cmp.Or(match[1], kubelet.Unknown))
	}},
	{regexp.MustCompile(`(?:hugepagesz=(\w+) +)?\bhugepages=(\d+)`), func(b *boot, match []string) {
		b.setKernelParameters(match[1], match[2])
	}},
	{regexp.MustCompile(`Where=/var/lib/kubelet|--root-dir|setup-local-disks|(?i:local.disks` + separator + `raid)`), func(b *boot, _ []string) {
		b.Storage = AnyDisk
	}},
	{regexp.MustCompile(`nvidia-smi.* -?mig\b`), func(b *boot, _ []string) { b.GPUs.Partitioned = true }},
}

var (
	commentLine     = regexp.MustCompile(`(?m)^[ \t]*#.*$`)
	mentionedLabels = regexp.MustCompile(`(?:--node-labels?[= ]|node-labels: )\\?["']?((?:,?` + label + `)+)`)
	mentionedTaints = regexp.MustCompile(`--(?:register-with-taints|node-taint)[= ]\\?["']?((?:,?` + taint + `)+)`)
)

func (b *boot) applyMentions(text string) {
	found, searched := b.mentioned[text]
	if !searched {
		if budget(len(text)) > b.searchBudget {
			b.incomplete = true
			return
		}
		b.searchBudget -= budget(len(text))
		found = findMentions(text)
		b.mentioned[text] = found
	}
	for _, apply := range found {
		apply(b)
	}
}

func findMentions(text string) (found []func(*boot)) {
	text = " " + commentLine.ReplaceAllString(text, "")
	for _, m := range mentions {
		for _, match := range m.pattern.FindAllStringSubmatch(text, maxChoices) {
			found = append(found, func(b *boot) {
				if b.maybe(match[0]) {
					m.apply(b, match)
				}
			})
		}
	}
	// A mentioned label is assumed to be set, since that lets more pods fit the template. Label flags
	// are merged, so it replaces no other label.
	for _, match := range mentionedLabels.FindAllStringSubmatch(text, maxChoices) {
		labels := kubelet.Settings{Labels: kubelet.Pairs(strings.ReplaceAll(match[1], "$", kubelet.Unknown))}
		found = append(found, func(b *boot) { b.Flags = labels.Override(b.Flags) })
	}
	// A taint counts only if nothing that is modelled has set up the kubelet.
	for _, match := range mentionedTaints.FindAllStringSubmatch(text, maxChoices) {
		found = append(found, func(b *boot) {
			if b.family == UnknownFamily {
				b.Flags.Taints = append(b.Flags.Taints, kubelet.SplitList(match[1], ",")...)
			}
		})
	}
	return found
}
