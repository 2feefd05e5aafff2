package contract

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// awsWantRanges takes "LEAST to MOST" for an estimate, and "to MOST" where the least does not matter.
func awsWantRanges(t *testing.T, m cloud.MachineSpec, want map[corev1.ResourceName]string) {
	t.Helper()
	for name, amounts := range want {
		least, most := m.LeastAllocatable(name), m.Allocatable[name]
		got := most.String()
		if strings.HasPrefix(amounts, "to ") {
			got = "to " + got
		} else if !least.Equal(most) {
			got = least.String() + " to " + got
		}
		if got != amounts {
			t.Errorf("got %s of %s, want %s", got, name, amounts)
		}
	}
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text)) // A buffer does not fail.
	_ = w.Close()
	return packed.String()
}

func mimeOf(mediaType string, bodies ...string) string {
	text := "Content-Type: multipart/mixed; boundary=next\nMIME-Version: 1.0\n\n"
	for _, body := range bodies {
		text += "--next\nContent-Type: " + mediaType + "\n\n" + body + "\n"
	}
	return text + "--next--\n"
}

func TestAWSUserData(t *testing.T) {
	type ranges = map[corev1.ResourceName]string
	const (
		join      = "/etc/eks/bootstrap.sh prod"
		script    = "#!/bin/bash\n"
		nodeadm   = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n"
		dense     = nodeadm + "  kubelet: {config: {maxPods: 120}}\n  instance: {localStorage: {strategy: RAID0}}"
		storage   = corev1.ResourceEphemeralStorage
		anyDisk   = "16793Mi to 127722Mi"
		hugePages = "hugepages-2Mi"
	)
	for name, tc := range map[string]struct {
		instanceType, userData string
		tags                   map[string]string
		want                   ranges
		tier, taints, warning  string
	}{
		"two limits": {instanceType: "t3.medium", userData: mimeOf("text/x-shellscript",
			script+`sed -i 's|EXTRA_ARGS=$2|EXTRA_ARGS="$2 --max-pods=90"|' /etc/eks/bootstrap.sh`, script+join+" --kubelet-extra-args --max-pods=17"),
			want: ranges{"pods": "17 to 90"}},
		"eksctl": {userData: gzipped(`#cloud-config
runcmd: [[/opt/join.sh]]
write_files:
- {path: /etc/eksctl/kubelet.env, content: "MAX_PODS=16\nNODE_LABELS=tier=ci\nNODE_TAINTS=ci=yes:NoSchedule"}
- path: /opt/join.sh
  content: |
    source /etc/eksctl/kubelet.env
    ` + join + ` --kubelet-extra-args "--node-labels=${NODE_LABELS} --register-with-taints=${NODE_TAINTS} ${MAX_PODS:+--max-pods=$MAX_PODS}"`),
			want: ranges{"pods": "16"}, tier: "ci", taints: "ci=yes:NoSchedule"},
		"eksctl's kubeletExtraConfig": {userData: `#cloud-config
runcmd: ["` + join + `", "jq -s add /etc/kubernetes/kubelet/kubelet-config.json /etc/eksctl/kubelet-extra.json"]
write_files:
- path: /etc/eksctl/kubelet-extra.json
  content: '{"evictionHard":{"memory.available":"512Mi"},"kubeReserved":{"cpu":"400m","memory":"1Gi"},"systemReserved":{"cpu":"100m","memory":"512Mi"}}'`,
			want: ranges{"cpu": "1500m", "memory": "to 5939Mi"}},
		"labels and taints": {userData: script + join + " --kubelet-extra-args '--register-with-taints=db=1:NoSchedule,node.cilium.io/agent-not-ready=true:NoExecute --node-labels=tier=db'",
			tier: "db", taints: "db=1:NoSchedule"},
		"labels that vary": {userData: script + "T=a; grep -q x /y && T=b\n" + join + ` --kubelet-extra-args "--node-labels=tier=$T --register-with-taints=t=$T:NoSchedule"`},
		"tags win": {userData: script + join + " --kubelet-extra-args '--node-labels=tier=a --register-with-taints=t=a:NoSchedule --max-pods=5'",
			tags: map[string]string{"label/tier": "b", "taint/t": "b:NoSchedule", "resources/pods": "9"}, want: ranges{"pods": "9"}, tier: "b", taints: "t=b:NoSchedule"},

		"a gzipped part":    {instanceType: "m5d.xlarge", userData: mimeOf("application/node.eks.aws", gzipped(dense)), want: ranges{"pods": "120", storage: "to 127722Mi"}},
		"a base64 part":     {instanceType: "m5d.xlarge", userData: mimeOf("application/node.eks.aws", base64.StdEncoding.EncodeToString([]byte(dense))), want: ranges{"pods": "120", storage: "to 127722Mi"}},
		"a script's mount":  {instanceType: "m5d.xlarge", userData: script + "mount -o noatime /dev/nvme1n1 /var/lib/kubelet && " + join, want: ranges{storage: anyDisk}},
		"RAID 10":           {instanceType: "m5d.xlarge", userData: nodeadm + "  instance: {localStorage: {strategy: RAID10}}", want: ranges{storage: anyDisk}},
		"maxPodsExpression": {userData: nodeadm + `  kubelet: {maxPodsExpression: "250"}`, want: ranges{"pods": "250", "memory": "to 4882Mi"}},

		"huge pages":            {userData: script + "echo 1536 > /proc/sys/vm/nr_hugepages\n" + join, want: ranges{hugePages: "3Gi", "memory": "to 4241Mi"}},
		"huge pages in a tag":   {tags: map[string]string{"resources/" + hugePages: "3Gi"}, want: ranges{hugePages: "3Gi", "memory": "to 4241Mi"}},
		"huge pages said twice": {userData: script + "sysctl vm.nr_hugepages=1536", tags: map[string]string{"resources/" + hugePages: "3Gi"}, want: ranges{"memory": "to 4241Mi"}},

		"time-sliced GPUs":        {instanceType: "g4dn.xlarge", userData: "[settings.kubelet-device-plugins.nvidia]\ndevice-sharing-strategy = 'time-slicing'", want: ranges{"nvidia.com/gpu.shared": "2", "nvidia.com/gpu": "0"}},
		"GPUs that may be shared": {instanceType: "g4dn.xlarge", tags: map[string]string{"label/nvidia.com/device-plugin.config": "sliced"}, want: ranges{"nvidia.com/gpu": "1 to 8"}},
		"shared GPUs in a tag":    {instanceType: "g4dn.xlarge", tags: map[string]string{"label/nvidia.com/device-plugin.config": "sliced", "resources/nvidia.com/gpu": "4"}, want: ranges{"nvidia.com/gpu": "4"}},

		"absurd tags":        {tags: map[string]string{"resources/memory": "1e99", "resources/pods": "0", "resources/cpu": "2000"}, want: ranges{"memory": "to 7313Mi", "pods": "29", "cpu": "1930m"}, warning: "no node of this group can have"},
		"secrets in values":  {userData: script + join + " --kubelet-extra-args '--node-labels=a=s3cret! --register-with-taints=s3cret --max-pods=s3cret --kube-reserved=cpu=s3cret'", warning: "not valid"},
		"secrets in garbage": {userData: "#cloud-config\ns3cret: [\n", want: ranges{"pods": "29 to 110"}, warning: "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				if tc.instanceType == "" {
					tc.instanceType = "m5.large"
				}
				tags := map[string]string{}
				for key, value := range tc.tags {
					tags[awsTemplateTag+key] = value
				}
				m := a.machineOf(t, sim.Spec{}, awssim.Setup{Template: awsLaunches(tc.instanceType, tc.userData), Group: awsTags(tags), Image: awsEKSImage})

				awsWantRanges(t, m, tc.want)
				var taints []string
				for _, taint := range m.Taints {
					taints = append(taints, taint.ToString())
				}
				if m.Labels["tier"] != tc.tier || strings.Join(taints, ",") != tc.taints {
					t.Errorf("got labels %v and taints %q", m.Labels, taints)
				}
				if tc.warning != "" {
					wantMention(t, tc.warning, m.Warnings.String())
				} else if len(m.Warnings) > 0 {
					t.Errorf("warned: %q", m.Warnings)
				}
				if strings.Contains(fmt.Sprintf("%+v", m), "s3cret") || a.logs.count("s3cret") > 0 {
					t.Errorf("the user data shows in %+v, or in the log", m)
				}
			})
		})
	}
}
