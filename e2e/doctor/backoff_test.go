package doctor_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-autoscaler/pkg/clusterstate/api"
	"sigs.k8s.io/cluster-autoscaler/pkg/clusterstate/utils"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/internal/app/doctor"
)

func TestAPoolInBackoffStaysVisible(t *testing.T) {
	i := install(t, testenv.Setup{Cloud: aws, Pools: []testenv.Pool{{Spec: sim.Spec{Name: "spot", CPUs: 4}}}})
	i.Create(testenv.Workload{Name: "web", CPU: "3"})
	now := time.Now()
	text := require.Value(yaml.Marshal(api.ClusterAutoscalerStatus{
		Time: now.Format(utils.ConfigMapLastUpdateFormat),
		NodeGroups: []api.NodeGroupStatus{{Name: "spot", ScaleUp: api.NodeGroupScaleUpCondition{
			Status: api.ClusterAutoscalerBackoff, BackoffInfo: api.BackoffInfo{ErrorCode: "SoldOut", ErrorMessage: "There is no capacity."},
		}}},
	}))(t)
	configMaps := i.testCluster.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	written := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "cluster-autoscaler-status"}, Data: map[string]string{"status": string(text)}}
	require.Value(configMaps.Create(t.Context(), written, create))(t)

	said := "backoff until about " + now.Add(5*time.Minute).UTC().Format(time.RFC3339) + ", after this error: SoldOut: There is no capacity"
	i.wantExplained("web", "It would fit only pool spot, but it is in the autoscaler's "+said)
	i.awaitFindings(exitBlocked, finding(doctor.Blocks, "pools", "pool spot", said))
	require.NoError(t, require.Lacks(i.run("pools").Stdout, " backoff\n", said))
	if got := i.Metric("nodeweir_pool_backoff"); got != 1 {
		t.Errorf("%v pools are in backoff by the metric", got)
	}

	require.NoError(t, configMaps.Delete(t.Context(), written.Name, metav1.DeleteOptions{}))
	i.awaitFindings(0)
}
