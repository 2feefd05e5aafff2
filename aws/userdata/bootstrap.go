package userdata

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// bootstrap simulates /etc/eks/bootstrap.sh of Amazon Linux 2 and of Ubuntu's EKS images
// (awslabs/amazon-eks-ami, templates/al2/runtime). Each option falls back on a variable of the
// environment, and the last of a repeated option counts.
func (s *shell) bootstrap(args []string) {
	option := func(name, variable string) string {
		for i, arg := range slices.Backward(args) {
			if arg == name && i+1 < len(args) {
				return args[i+1]
			}
		}
		if v := s.vars[variable]; v.Exported {
			return v.String()
		}
		return ""
	}
	extra := option("--kubelet-extra-args", "KUBELET_EXTRA_ARGS")
	if s.family == AmazonLinux {
		// The kubelet is running, and takes a second set of options only if it is restarted.
		s.unmodelled = append(s.unmodelled, extra)
		return
	}
	s.family = AmazonLinux

	// An unknown argument after the cluster's name may be any option.
	for i, arg := range args {
		if i > 0 && strings.HasPrefix(arg, kubelet.Unknown) && !strings.HasPrefix(args[i-1], "--") && !strings.HasPrefix(args[0], "--") && extra == "" {
			extra = kubelet.Unknown
		}
	}
	s.addKubeletArgs(extra)
	if use := option("--use-max-pods", "USE_MAX_PODS"); kubelet.IsUnknown(use) {
		s.Config.MaxPods = kubelet.Unknown
	} else if use != "" && use != "true" {
		s.Config.MaxPods = strconv.Itoa(kubelet.DefaultMaxPods)
	}
	s.setUpLocalDisks(option("--local-disks", "LOCAL_DISKS"))
}

func (b *boot) addKubeletArgs(args ...string) {
	for _, arg := range args {
		if b.spend(len(arg)) {
			b.kubeletArgs += " " + arg
		}
		if strings.Contains(arg, "--root-dir") {
			b.Storage = AnyDisk
		}
	}
}

// setUpLocalDisks simulates the image's setup-local-disks, which nodeadm also calls. RAID 10 needs
// four disks and keeps half of their size, and "mount" leaves the kubelet where it is.
func (b *boot) setUpLocalDisks(strategy string) {
	switch {
	case strings.EqualFold(strategy, "raid0"):
		b.Storage = InstanceStore
	case strings.EqualFold(strategy, "raid10"), kubelet.IsUnknown(strategy):
		b.Storage = AnyDisk
	}
}
