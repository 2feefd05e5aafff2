package provider_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

// defaults are what a release sends, by the sets of durations that it knows.
func defaults(oldFields, newFields bool) *externalgrpc.NodeGroupAutoscalingOptions {
	o := &externalgrpc.NodeGroupAutoscalingOptions{ScaleDownUtilizationThreshold: 0.5, ScaleDownGpuUtilizationThreshold: 0.4, IgnoreDaemonSetsUtilization: true}
	if oldFields {
		o.ScaleDownUnneededTime, o.ScaleDownUnreadyTime, o.MaxNodeProvisionTime = meta(10*time.Minute), meta(20*time.Minute), meta(15*time.Minute)
	}
	if newFields {
		o.ScaleDownUnneededDuration, o.ScaleDownUnreadyDuration, o.MaxNodeProvisionDuration = durationpb.New(10*time.Minute), durationpb.New(20*time.Minute), durationpb.New(15*time.Minute)
	}
	return o
}

func meta(d time.Duration) *externalgrpc.MetaDuration {
	return &externalgrpc.MetaDuration{Nanoseconds: int64(d)}
}

func (f *fixture) options(id string, defaults *externalgrpc.NodeGroupAutoscalingOptions) *externalgrpc.NodeGroupAutoscalingOptions {
	f.Helper()
	f.refresh()
	reply, err := f.server.NodeGroupGetOptions(f.Context(), &externalgrpc.NodeGroupAutoscalingOptionsRequest{Id: id, Defaults: defaults})
	f.must(reply, err)
	return reply.GetNodeGroupAutoscalingOptions()
}

func TestOptionsAreConfigOverTagsOverDefaults(t *testing.T) {
	want := defaults(true, true)
	want.ScaleDownUtilizationThreshold, want.IgnoreDaemonSetsUtilization = 0.7, false
	want.ScaleDownUnneededTime, want.ScaleDownUnneededDuration = meta(time.Minute), durationpb.New(time.Minute)

	for release, sent := range map[string]*externalgrpc.NodeGroupAutoscalingOptions{"1.32": defaults(true, false), "1.34.2": defaults(true, true), "1.35": defaults(false, true)} {
		run(t, release, func(f *fixture) {
			f.add("plain", 1, config.Pool{})
			f.add("a", 0, config.Pool{Autoscaler: cloud.Options{ScaleDownUnneededTime: new(time.Minute), IgnoreDaemonSetsUtilization: new(false)}})
			f.cloud.Edit("a", func(g *cloudtest.Group) {
				g.Machine.Options = cloud.Options{ScaleDownUnneededTime: new(time.Hour), ScaleDownUtilizationThreshold: new(0.7)}
			})
			f.start()
			if got := f.options("a", sent); !proto.Equal(got, want) {
				f.Errorf("options = %v\nwant %v", got, want)
			}
			if got := f.options("plain", sent); got != nil {
				f.Errorf("a pool that sets none gets %v", got)
			}
		})
	}
}

func TestNewReleasesGetNoOptionsWhileNodesBoot(t *testing.T) {
	inBubble(t, func(f *fixture) {
		nodes := &cloudtest.Nodes{}
		f.config.Nodes = nodes
		device := corev1.ResourceList{"example.com/fpga": resource.MustParse("1")}
		declared := corev1.Taint{Key: "batch", Effect: corev1.TaintEffectNoSchedule}
		f.add("a", 0, config.Pool{
			Autoscaler: cloud.Options{ScaleDownUnneededTime: new(time.Minute)},
			Template:   config.Template{Allocatable: device, Taints: []corev1.Taint{declared}},
		})
		f.start()
		check := func(stage string, want bool) {
			f.Helper()
			if answered := f.options("a", defaults(false, true)) != nil; answered != want {
				f.Errorf("%s: answered = %t on 1.35", stage, answered)
			}
			if f.options("a", defaults(true, true)) == nil {
				f.Errorf("%s: no options on 1.34", stage)
			}
		}
		settled := func(n *corev1.Node) { n.Status.Allocatable, n.Spec.Taints = device, []corev1.Taint{declared} }
		unready := func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse }
		taint := func(key string) func(*corev1.Node) {
			return func(n *corev1.Node) {
				n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
			}
		}

		check("empty", true)
		f.increase("a", 1)
		check("ordered", false)
		f.cloud.Edit("a", func(g *cloudtest.Group) { g.Launch(1) })
		time.Sleep(5 * time.Second)
		check("not joined", false)
		nodes.Join("a/1", settled, unready)
		check("unready", false)
		nodes.Join("a/1")
		check("without its device", false)
		nodes.Join("a/1", settled, taint("example.com/starting"))
		check("with a startup taint", false)
		nodes.Join("a/1", settled)
		check("settled", true)
		nodes.Join("a/1", settled, taint("ToBeDeletedByClusterAutoscaler"))
		check("being drained", true)
		nodes.Join("a/1", settled, unready)
		time.Sleep(15 * time.Minute)
		check("unready and old", true)
	})
}
