package provider_test

import (
	"math"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

var noon, twoOClock = timestamppb.New(time.Unix(12*3600, 0)), timestamppb.New(time.Unix(14*3600, 0))

func (f *fixture) priceOf(id string) float64 {
	f.Helper()
	fromTemplate := &externalgrpc.ExternalGrpcNode{Name: "template-node-for-" + id + "-4711"}
	reply, err := f.server.PricingNodePrice(f.Context(), &externalgrpc.PricingNodePriceRequest{Node: fromTemplate, StartTimestamp: noon, EndTimestamp: twoOClock})
	f.must(reply, err)
	old, err := f.server.PricingNodePrice(f.Context(), &externalgrpc.PricingNodePriceRequest{Node: fromTemplate, StartTime: noon, EndTime: twoOClock})
	if f.must(old, err); old.GetPrice() != reply.GetPrice() {
		f.Errorf("the old fields give %v, the new %v", old, reply)
	}
	return reply.GetPrice()
}

func TestNodePrices(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		more := func(name corev1.ResourceName, amount string) config.Pool {
			return config.Pool{Template: config.Template{Allocatable: corev1.ResourceList{name: resource.MustParse(amount)}}}
		}
		f.add("stated", 0, config.Pool{HourlyPrice: new(0.07)})
		f.add("spot", 0, config.Pool{})
		f.add("plain", 0, config.Pool{})
		f.add("memory", 0, more(corev1.ResourceMemory, "16Gi"))
		f.add("cpu", 0, more(corev1.ResourceCPU, "8"))
		f.add("gpu", 0, more("nvidia.com/gpu", "1"))
		f.cloud.Edit("spot", func(g *cloudtest.Group) { g.MachineSpec.Spot = true })
		f.start()

		if got := f.priceOf("stated"); got != 0.14 {
			f.Errorf("two hours at 0.07 cost %v", got)
		}
		cheaper := 0.0
		for _, id := range []string{"spot", "plain", "memory", "cpu", "gpu"} {
			price := f.priceOf(id)
			if price <= cheaper {
				f.Errorf("%s costs %v, no more than the %v before it", id, price, cheaper)
			}
			cheaper = price
		}
	})
}

func TestPoolWithNoTemplateIsPricedByItsNodes(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		nodes := &clustertest.Cluster{}
		f.config.Nodes = nodes
		f.add("a", 2, config.Pool{})
		node := clustertest.Node("a/2")
		node.Status.Capacity = f.cloud.Actual("a").MachineSpec.Capacity
		nodes.Put(node)
		f.cloud.Intercept(cloudtest.On("MachineSpec", cloudtest.FailWith(cloud.ErrForbidden)))
		f.start()
		if got := f.priceOf("a"); math.Abs(got-0.192) > 1e-9 {
			f.Errorf("two hours of 2 CPUs and 8 GiB cost %v", got)
		}
	})
}

func TestPodThatFillsANodeCostsAsMuch(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 0, config.Pool{})
		f.start()
		half := corev1.Container{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("4Gi"),
		}}}
		pod, err := (&corev1.Pod{Spec: corev1.PodSpec{InitContainers: []corev1.Container{half}, Containers: []corev1.Container{half, half}}}).Marshal()
		f.must(nil, err)
		for release, request := range map[string]*externalgrpc.PricingPodPriceRequest{
			"1.32":   {Pod: pod, StartTime: noon, EndTime: twoOClock},
			"1.34.2": {Pod: pod, StartTime: noon, EndTime: twoOClock, PodBytes: pod, StartTimestamp: noon, EndTimestamp: twoOClock},
			"1.35":   {PodBytes: pod, StartTimestamp: noon, EndTimestamp: twoOClock},
		} {
			reply, err := f.server.PricingPodPrice(f.Context(), request)
			if f.must(reply, err); math.Abs(reply.GetPrice()-f.priceOf("a")) > 1e-9 {
				f.Errorf("%s: the pod costs %v, the node %v", release, reply, f.priceOf("a"))
			}
		}
	})
}

func TestBadPricingRequests(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 1, config.Pool{})
		f.start()
		s, ctx := f.server, f.Context()
		for name, result := range map[string][2]codes.Code{
			"no period":       {code(s.PricingNodePrice(ctx, &externalgrpc.PricingNodePriceRequest{Node: node("a/1")})), codes.InvalidArgument},
			"reversed period": {code(s.PricingNodePrice(ctx, &externalgrpc.PricingNodePriceRequest{Node: node("a/1"), StartTime: twoOClock, EndTime: noon})), codes.InvalidArgument},
			"unmanaged node":  {code(s.PricingNodePrice(ctx, &externalgrpc.PricingNodePriceRequest{Node: node("b/1"), StartTime: noon, EndTime: noon})), codes.NotFound},
			"no pod":          {code(s.PricingPodPrice(ctx, &externalgrpc.PricingPodPriceRequest{StartTime: noon, EndTime: noon})), codes.InvalidArgument},
			"undecodable pod": {code(s.PricingPodPrice(ctx, &externalgrpc.PricingPodPriceRequest{PodBytes: []byte{0xff}, StartTime: noon, EndTime: noon})), codes.InvalidArgument},
		} {
			if result[0] != result[1] {
				f.Errorf("%s: %v, want %v", name, result[0], result[1])
			}
		}
	})
}
