package cli_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

func TestTheStatusOfALargeClusterFitsAndIsWrittenOnlyWhenItChanges(t *testing.T) {
	t.Parallel()
	size := corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("7Gi"), "pods": resource.MustParse("29")}
	pools := make([]*pool.Pool, pool.MaxPools)
	for i := range pools {
		name := "eks-" + rand.Text()
		pools[i] = &pool.Pool{ID: name, Name: name, Max: 20, Target: 5, MachineSpec: &cloud.MachineSpec{
			Type: "m5.large", Arch: "amd64", OS: "linux", Region: "us-east-1", Zones: []string{"us-east-1a"},
			Labels: map[string]string{"team": rand.Text(), "pool": name}, Capacity: size, Allocatable: size,
		}}
		for n := range 5 {
			created := time.Now().Add(-time.Duration(i*n) * time.Second)
			pools[i].Instances = append(pools[i].Instances, cloud.Instance{ID: fmt.Sprint("aws:///us-east-1a/i-", rand.Text()), State: cloud.Running, Created: created})
		}
	}

	namespace := newNamespace(t)
	publisher, began := report.NewPublisher(plane.Client, namespace), time.Now()
	publish := func(after time.Duration) *corev1.ConfigMap {
		s := report.DescribePools(pool.NewSnapshot(pools...), template.New(template.Config{}))
		s.Time, s.Server = began.Add(after), &status.Server{}
		require.NoError(t, publisher.Publish(t.Context(), s))
		return require.Value(plane.Client.CoreV1().ConfigMaps(namespace).Get(t.Context(), state.StatusName, metav1.GetOptions{}))(t)
	}
	first := publish(0)
	t.Logf("%d pools take %d KiB", len(pools), first.Size()>>10)
	if publish(time.Second).ResourceVersion != first.ResourceVersion {
		t.Error("an unchanged status was written again")
	}
	pools[0].Target++
	if publish(2*time.Second).ResourceVersion == first.ResourceVersion {
		t.Error("a change was not written")
	}
}

func TestPastALimitACommandSaysWhich(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.write("huge.yaml", "apiVersion: nodeweir/v1\n"+strings.Repeat("#", config.MaxFileSize))
	s.fails(1, "huge.yaml: the file is larger than the limit of 1 MiB", "serve", "--config=huge.yaml")

	for i := range pool.MaxPools {
		s.cloud.AddGroup(sim.Spec{Name: fmt.Sprint("more-", i), Max: 1})
	}
	s.fails(1, "more than 5000 groups are selected: narrow the selection", "pools", "--config=config.yaml", "--no-cluster")
}
