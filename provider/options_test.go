package provider_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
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
			f.add("a", 0, config.Pool{Autoscaler: config.AutoscalingOptions{ScaleDownUnneededTime: new(time.Minute), IgnoreDaemonSetsUtilization: new(false)}})
			f.cloud.Edit("a", func(g *cloudtest.Group) {
				g.MachineSpec.Options = config.AutoscalingOptions{ScaleDownUnneededTime: new(time.Hour), ScaleDownUtilizationThreshold: new(0.7)}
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

// countsThenScales plays the calls of a loop, and reports whether the pool's
// options were given while it counted nodes, and once it went on to scale.
func (f *fixture) countsThenScales(id string, defaults *externalgrpc.NodeGroupAutoscalingOptions) (counting, scaling bool) {
	f.Helper()
	answered := func() bool {
		f.target(id)
		reply, err := f.server.NodeGroupGetOptions(f.Context(), &externalgrpc.NodeGroupAutoscalingOptionsRequest{Id: id, Defaults: defaults})
		f.must(reply, err)
		return reply.GetNodeGroupAutoscalingOptions() != nil
	}
	f.refresh()
	f.target(id)
	return answered(), answered()
}

func TestNewReleasesGetNoStartupTimeOfZeroWhileNodesBoot(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		device := ct.Resources("example.com/fpga", "1")
		f.add("a", 0, config.Pool{Template: config.Template{Allocatable: device}})
		f.add("other", 0, config.Pool{Autoscaler: config.AutoscalingOptions{ScaleDownUnneededTime: new(2 * time.Hour)}})
		f.startWithCluster()
		check := func(when string, want bool) {
			f.Helper()
			// A node of no pool is given the startup time of the node before it.
			if counting, scaling := f.countsThenScales("other", defaults(false, true)); counting != want || !scaling {
				f.Errorf("%s: on 1.35, options are given for counting: %t, and for scaling: %t", when, counting, scaling)
			}
			if counting, scaling := f.countsThenScales("other", defaults(true, true)); !counting || !scaling {
				f.Errorf("%s: no options on 1.34", when)
			}
		}

		n := f.launch()
		check("not joined", true)
		n.Status.Conditions[0].Status = corev1.ConditionFalse
		f.cluster.Put(n)
		check("unready", false)
		n.Status.Conditions[0].Status = corev1.ConditionTrue
		f.cluster.Put(n)
		check("without its device", false)
		n.Status.Allocatable, n.Spec.Taints = device, []corev1.Taint{startupTaint}
		f.cluster.Put(n)
		check("with a taint", false)
		n.Spec.Taints = nil
		f.cluster.Put(n)
		check("started", true)
		n.Status.Conditions[0].Status = corev1.ConditionFalse
		f.cluster.Put(n)
		check("unready again", false)
		time.Sleep(15 * time.Minute)
		check("unready and old", true)
	})
}
