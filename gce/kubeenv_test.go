package gce

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

const everyKey = `CA_CERT: c2VjcmV0
ENABLE_NODE_LOGGING: false
AUTOSCALER_ENV_VARS: kube_reserved=cpu=1060m,memory=1019Mi,ephemeral-storage=41Gi;
  node_labels=tier=batch,kubernetes.io/arch=s390x,clusterautoscaler-nodetemplate-resources.example.com/fpga=4;
  node_taints=gpu=:NoExecute,gpu=yes:NoSchedule;os=linux;os_distribution=cos_containerd;arch=amd64;
  evictionHard=memory.available=1Gi,nodefs.available=2Gi,pid.available=10%;
  extended_resources=example.com/fpga=1,example.com/dongle=2;
  autoscaling_options=scaledownutilizationthreshold=0.4,scaledowngpuutilizationthreshold=0.3,scaledownunneededtime=5m,scaledownunreadytime=1h,maxnodeprovisiontime=20m
`

func specOf(metadata map[string]string) cloud.MachineSpec {
	l := standard()
	l.metadata = metadata
	return l.machineSpec()
}

func TestEveryKubeEnvKey(t *testing.T) {
	spec := specOf(map[string]string{kubeEnvKey: everyKey})

	want := spec
	want.Warnings = nil
	want.Labels = map[string]string{"tier": "batch", resourceLabelPrefix + "example.com/fpga": "4"}
	want.Taints = []corev1.Taint{{Key: "gpu", Effect: "NoExecute"}, {Key: "gpu", Value: "yes", Effect: "NoSchedule"}}
	want.Options = config.AutoscalingOptions{
		ScaleDownUtilizationThreshold: new(0.4), ScaleDownGPUUtilizationThreshold: new(0.3),
		ScaleDownUnneededTime: new(5 * time.Minute), ScaleDownUnreadyTime: new(time.Hour), MaxNodeProvisionTime: new(20 * time.Minute),
	}
	if diff := cmp.Diff(want, spec); diff != "" {
		t.Error(diff)
	}
	kept := cloud.Subtract(spec.Capacity, spec.Allocatable)
	wantAmount(t, kept, corev1.ResourceCPU, "1060m")
	wantAmount(t, kept, corev1.ResourceMemory, "2043Mi")
	wantAmount(t, kept, corev1.ResourceEphemeralStorage, "43Gi")
	wantAmount(t, spec.Allocatable, "example.com/fpga", "4")
	wantAmount(t, spec.Allocatable, "example.com/dongle", "2")
}

func TestEachWayOfSayingItGivesTheSameNode(t *testing.T) {
	const vars = "node_labels=a=b,c=;node_taints=k=:NoSchedule;kube_reserved=cpu=100m,memory=1Gi;evictionHard=memory.available=5%"
	want := specOf(map[string]string{kubeEnvKey: "AUTOSCALER_ENV_VARS: " + vars})
	wantAmount(t, want.Allocatable, corev1.ResourceCPU, "3900m")

	for name, metadata := range map[string]map[string]string{
		"BOM, CRLF and a trailing semicolon": {kubeEnvKey: "\ufeffAUTOSCALER_ENV_VARS: '" + vars + ";'\r\nOTHER: [1, 2]\r\n"},
		"spaces, quotes and letter case": {kubeEnvKey: `autoscaler_env_vars: Node_Labels = "a = b, c," ; node_taints='k:noschedule' ;; ` +
			`kube_reserved= CPU=100m , memory=1 Gi; evictionhard=memory.available<5 %`},
		"the older variables": {kubeEnvKey: "NODE_LABELS: a=b,c=\nNODE_TAINTS: k=:NoSchedule\n" +
			"KUBELET_TEST_ARGS: --v=2 --kube-reserved=cpu=100m,memory=1Gi --eviction-hard 'memory.available<5%,nodefs.available<10%'\n"},
		"variables over fallbacks": {kubeEnvKey: "NODE_LABELS: x=y\nNODE_TAINTS: x=y:NoExecute\nAUTOSCALER_ENV_VARS: " + vars},
		"the kubelet's own settings": {
			kubeEnvKey:       "KUBELET_ARGS: --register-with-taints=k:NoSchedule",
			kubeLabelsKey:    "a=b,c=",
			kubeletConfigKey: "kubeReserved: {cpu: 0.06, memory: 512Mi}\nsystemReserved: {cpu: 40m, memory: 512Mi}\nevictionHard: {memory.available: 5%, nodefs.available: 10%}\n",
		},
	} {
		if diff := cmp.Diff(want, specOf(metadata)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestMaxPodsWhereItIsStated(t *testing.T) {
	for _, metadata := range []map[string]string{
		{kubeEnvKey: "KUBELET_ARGS: --max-pods=110 --max-pods=32"},
		{kubeEnvKey: "MAX_PODS_PER_NODE: 32"},
		{kubeletConfigKey: "maxPods: 32"},
		{kubeLabelsKey: maxPodsLabel + "=32"},
	} {
		wantAmount(t, specOf(metadata).Allocatable, corev1.ResourcePods, "32")
	}
	wantAmount(t, specOf(nil).Allocatable, corev1.ResourcePods, "110")
}

func TestABadEntryCostsOnlyItself(t *testing.T) {
	for bad, warning := range map[string]string{
		",x=y:Never":                                    "NoSchedule, PreferNoSchedule or NoExecute",
		";oops":                                         `"oops"`,
		";node_taints=again:NoSchedule":                 "once",
		";node_labels=no spaces=allowed":                `"no spaces=allowed"`,
		";kube_reserved=memory=lots":                    `"lots"`,
		";extended_resources=example.com/x=-1":          `"-1"`,
		";extended_resources=example.com/x=1e999999999": `"1e999999999"`,
		";evictionHard=nodefs.available=200%":           `"200%"`,
		";os=plan9":                                     "linux or windows",
		";ephemeral_storage_local_ssd_count=two":        `"two"`,
		";autoscaling_options=scaledownunneeded=5m":     "unknown autoscaler option",
		"\nMAX_PODS_PER_NODE: many":                     `"many"`,
		"\n\tKUBELET_KEY: c2VjcmV0: {":                  "line by line",
	} {
		spec := specOf(map[string]string{kubeEnvKey: "AUTOSCALER_ENV_VARS: node_taints=k=v:NoSchedule" + bad})
		if len(spec.Warnings) != 1 || !strings.Contains(spec.Warnings[0].String(), warning) || strings.Contains(spec.Warnings[0].String(), "c2VjcmV0") {
			t.Errorf("%q warned %q, want %q", bad, spec.Warnings, warning)
		}
		spec.Warnings = nil
		if diff := cmp.Diff(standard().withVars("node_taints=k=v:NoSchedule").machineSpec(), spec, cmpopts.IgnoreFields(spec, "Sources")); diff != "" {
			t.Errorf("%q: %s", bad, diff)
		}
	}
}

func FuzzKubeEnv(f *testing.F) {
	f.Add(everyKey, "maxPods: 8\nsystemReserved: {memory: 1Ti}", "a=b")
	f.Add("a: &a [*a]\nKUBELET_ARGS: --kube-reserved", "[", "=")
	f.Fuzz(func(t *testing.T, kubeEnv, kubeletConfig, kubeLabels string) {
		spec := specOf(map[string]string{kubeEnvKey: kubeEnv, kubeletConfigKey: kubeletConfig, kubeLabelsKey: kubeLabels})
		if problems := validation.ValidateLabels(spec.Labels, nil); len(problems) > 0 {
			t.Error(problems)
		}
		for name, allocatable := range spec.Allocatable {
			if minimum := spec.MinAllocatable[name]; minimum.Sign() < 0 || minimum.Cmp(allocatable) > 0 || allocatable.Cmp(spec.Capacity[name]) > 0 {
				t.Errorf("%s is out of order: minimum %v, allocatable %v, capacity %v", name, spec.MinAllocatable, spec.Allocatable, spec.Capacity)
			}
		}
	})
}
