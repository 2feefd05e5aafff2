package kubelet

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

var capacity = corev1.ResourceList{corev1.ResourceCPU: cloud.Count(4), corev1.ResourceMemory: cloud.Bytes(16 << 30), corev1.ResourceEphemeralStorage: cloud.Bytes(100 << 30)}

func TestRepeatedFlags(t *testing.T) {
	got := ParseFlags(`--v 2 --node-labels=a=1,b=1 --max-pods 20 --register-with-taints=x:NoSchedule --kube_reserved=cpu=1 --fail-swap-on
		--node-labels "b=2" --max-pods=30 --register-with-taints='y=1:NoExecute' --kube-reserved memory=1Gi`)
	want := Settings{
		Labels: map[string]string{"a": "1", "b": "2"}, MaxPods: "30", Taints: []string{"y=1:NoExecute"},
		KubeReserved: map[string]string{"cpu": "1", "memory": "1Gi"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWithheld(t *testing.T) {
	image := Settings{KubeReserved: map[string]string{"cpu": "80m", "memory": "900Mi", "ephemeral-storage": "1Gi"}, EvictionHard: DefaultEvictionHard()}
	for _, test := range []struct{ config, flags, least, most, ignored string }{
		{least: "80m 1000Mi 11Gi"},
		// A drop-in is merged key by key, but a flag replaces the whole map.
		{config: "kubeReserved: {memory: 100Mi}", least: "80m 200Mi 11Gi"},
		{flags: "--kube-reserved=memory=100Mi", least: "0 200Mi 10Gi"},
		{config: `{"evictionHard": {"memory.available": "25%"}}`, least: "80m 4996Mi 11Gi"},
		{flags: "--eviction-hard=memory.available<124Mi", least: "80m 1Gi 1Gi"},
		{flags: "--eviction-hard=memory.available<100%,nodefs.available<0%", least: "80m 900Mi 1Gi"},
		{config: "systemReserved: {cpu: 0.5}", least: "580m 1000Mi 11Gi"},
		{flags: "--reserved-cpus=0,2-3", least: "3 1000Mi 11Gi"},
		{flags: "--reserved-cpus=0-999999999", least: "0 1000Mi 11Gi", ignored: "the reserved CPUs"},
		{flags: "--system-reserved=memory=" + Unknown + "Mi", least: "80m 1000Mi 11Gi", most: "80m 5096Mi 11Gi"},
		{flags: Unknown, least: "0 0 0", most: "1 4Gi 25Gi"},
	} {
		config, err := ParseConfig(test.config)
		if err != nil {
			t.Fatal(err)
		}
		var ignored string
		least, most := image.Merge(config).Override(ParseFlags(test.flags)).Withheld(capacity, func(setting string, _ error) { ignored += setting })
		show := func(list corev1.ResourceList) string {
			return fmt.Sprint(list.Cpu(), list.Memory(), list.StorageEphemeral())
		}
		if test.most == "" {
			test.most = test.least
		}
		if show(least) != test.least || show(most) != test.most || ignored != test.ignored {
			t.Errorf("%+v: got %s to %s, ignoring %q", test, show(least), show(most), ignored)
		}
	}
}

func TestPods(t *testing.T) {
	for flags, want := range map[string][2]int64{
		"": {58, 58}, "--max-pods=0": {58, 58}, "--max-pods=200": {200, 200}, "--max-pods=": {58, 110}, "--max-pods=" + Unknown: {58, 110}, "--pods-per-core=10": {40, 40},
	} {
		if least, most := ParseFlags(flags).PodLimit(4, 58, 58, func(_ string, err error) { t.Error(err) }); [2]int64{least, most} != want {
			t.Errorf("%q gave %d to %d, want %v", flags, least, most, want)
		}
	}
}

func TestAnInvalidPodLimitIsUnknown(t *testing.T) {
	var ignored string
	if least, most := ParseFlags("--max-pods=LIMIT").PodLimit(4, 58, 58, func(setting string, _ error) { ignored = setting }); least != 58 || most != 110 || ignored != "max pods" {
		t.Errorf("got %d to %d, ignoring %q", least, most, ignored)
	}
}

func TestTieredCPU(t *testing.T) {
	for cores, want := range map[int64]int64{1: 940, 2: 1930, 4: 3920, 8: 7910, 16: 15890, 64: 63770} {
		if reserved := TieredCPUReservation(cores); 1000*cores-reserved.MilliValue() != want {
			t.Errorf("%d cores reserve %v, want %dm left", cores, &reserved, want)
		}
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("maxPods: 8\nsystemReserved: {memory: 1e99}\nevictionHard: {nodefs.available: 5%}", "--reserved-cpus 0-1 --kube-reserved=cpu="+Unknown)
	f.Fuzz(func(t *testing.T, text, flags string) {
		config, _ := ParseConfig(text)
		s, ignore := config.Override(ParseFlags(flags)), func(string, error) {}
		least, most := s.Withheld(capacity, ignore)
		for name, amount := range least {
			if amount.Sign() < 0 || amount.Cmp(most[name]) > 0 {
				t.Errorf("%s is withheld from %v to %v", name, least, most)
			}
		}
		if fewest, limit := s.PodLimit(4, 17, 110, ignore); fewest < 1 || fewest > limit {
			t.Errorf("%d to %d pods", fewest, limit)
		}
	})
}
