package aws

import (
	"regexp"
	"slices"

	"github.com/nodeweir/nodeweir/aws/userdata"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

const fromUserData = "user data"

var (
	// No pod selects these labels, and they would keep the autoscaler from balancing empty
	// groups that are otherwise alike.
	eksProvenanceLabels = []string{"eks.amazonaws.com/nodegroup-image", "eks.amazonaws.com/sourceLaunchTemplateId", "eks.amazonaws.com/sourceLaunchTemplateVersion"}
	// startupTaintKey matches keys such as node.cilium.io/agent-not-ready.
	startupTaintKey = regexp.MustCompile(`(?i)not-?ready|startup|uninitialized|unregistered|-taint\.cluster-autoscaler`)
)

// declareUserData applies the kubelet's labels and taints that are the same in every outcome
// of the user data. Its warnings quote none of the user data.
func declareUserData(spec *cloud.MachineSpec, data userdata.UserData) {
	if data.Incomplete {
		spec.WarnTemplate("a part of the user data is malformed or too complex to read, so the template is less exact",
			"check the syntax of each part, or declare what pods depend on in node-template tags")
	}
	var all []kubelet.Settings
	for _, outcome := range data.Outcomes {
		all = append(all, outcome.Config.Override(outcome.Flags))
	}

	for key, value := range cloud.SortedByKey(all[0].Labels) {
		differs := func(s kubelet.Settings) bool {
			other, has := s.Labels[key]
			return !has || other != value
		}
		if kubelet.IsUnknown(key+value) || cloud.IsMachineLabel(key) || slices.Contains(eksProvenanceLabels, key) || slices.ContainsFunc(all, differs) {
			continue
		}
		if cloud.CheckLabel(key, value) != nil {
			spec.WarnTemplate(fromUserData+": ignoring a node label that is not valid", "correct it, since the kubelet may refuse to start")
			continue
		}
		spec.DeclareLabel(fromUserData, key, value)
	}

	for _, text := range all[0].Taints {
		if kubelet.IsUnknown(text) || slices.ContainsFunc(all, func(s kubelet.Settings) bool { return !slices.Contains(s.Taints, text) }) {
			continue
		}
		if taint, err := config.ParseTaint(text); err != nil {
			spec.WarnTemplate(fromUserData+": ignoring a taint that is not valid", "write KEY=VALUE:NoSchedule, since the kubelet may refuse to start")
		} else if !startupTaintKey.MatchString(taint.Key) {
			spec.DeclareUnverifiedTaint(fromUserData, taint)
		}
	}
}
