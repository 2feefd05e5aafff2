package doctor_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/internal/app/doctor"
)

func TestCSIAwareness(t *testing.T) {
	s := newTestCluster(t)
	s.grant("admin", allow("*", "*"))
	storage, named := s.Client.StorageV1(), func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }
	for _, name := range []string{"ordinary", "virtual"} {
		require.Value(s.Client.CoreV1().Nodes().Create(s.ctx, &corev1.Node{ObjectMeta: named(name)}, create))(t)
	}
	require.Value(storage.CSINodes().Create(s.ctx, &storagev1.CSINode{ObjectMeta: named("ordinary")}, create))(t)
	for name, required := range map[string]bool{"optional.example.com": false, "required.example.com": true} {
		driver := &storagev1.CSIDriver{ObjectMeta: named(name), Spec: storagev1.CSIDriverSpec{PreventPodSchedulingIfMissing: &required}}
		require.Value(storage.CSIDrivers().Create(s.ctx, driver, create))(t)
	}

	const unaware, gateOff = " --enable-csi-node-aware-scheduling=false", " --feature-gates=Other=true,VolumeLimitScaling=false"
	node := finding(doctor.Blocks, "autoscaler-csi", "none for node virtual\n", "add"+unaware)
	driver := finding(doctor.Blocks, "autoscaler-csi", "CSIDriver required.example.com,", "add --feature-gates=VolumeLimitScaling=false")
	for _, c := range []struct {
		tag, flags string
		nodeAge    time.Duration
		want       []want
	}{
		{"v1.37.0", wired, time.Hour, []want{node, driver}},
		{"v1.37.0", wired, 0, []want{driver}},
		{"v1.37.0", wired + unaware, time.Hour, []want{driver}},
		{"v1.37.0", wired + unaware + gateOff, time.Hour, nil},
		{"v1.37.0", "--cloud-provider=aws", time.Hour, []want{node}},
		{"v1.36.1", wired, time.Hour, nil},
		{"v1.36.1", wired + " --enable-csi-node-aware-scheduling", time.Hour, []want{node}},
	} {
		pod := s.builtInPod("ca", c.flags)
		pod.Spec.Containers[0].Image = image + ":" + c.tag
		s.pod(pod)
		var found []doctor.Finding
		for _, f := range require.Value(doctor.Examine(s.ctx, doctor.Config{Client: s.Client, StatusErr: errNoStatus, Now: time.Now().Add(c.nodeAge)}))(t).Findings {
			if f.Check == "autoscaler-csi" {
				found = append(found, f)
			}
		}
		if err := mismatch(found, c.want...); err != nil {
			t.Errorf("%s %s, with nodes %s old: %v", c.tag, c.flags, c.nodeAge, err)
		}
		s.clearPods()
	}
}
