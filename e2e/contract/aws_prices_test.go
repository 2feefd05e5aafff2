package contract

import (
	"fmt"
	"log/slog"
	"net/http"
	"testing"

	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

func awsDistribution(distribution astypes.InstancesDistribution, types ...string) awssim.Setup {
	return awssim.Setup{Group: func(asg *astypes.AutoScalingGroup) {
		awsTypes(types...)(asg)
		asg.MixedInstancesPolicy.InstancesDistribution = &distribution
	}}
}

func TestAWSPrices(t *testing.T) {
	type shares = astypes.InstancesDistribution
	for pageSize, wantCalls := range map[int]func(int) bool{0: func(n int) bool { return n == 2 }, 1: func(n int) bool { return n > 10 }} {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			a.SetPrice("m5.xlarge", awssim.Price{OnDemand: 0.2, Spot: map[string]float64{"a": 0.06, "b": 0.08, "c": 0.19}})
			a.SetPrice("r5.xlarge", awssim.Price{OnDemand: 0.3, Spot: map[string]float64{"a": 0.1}})
			a.SetPrice("r7i.xlarge", awssim.Price{OnDemand: 0.4})
			a.ShortenPages(pageSize)
			both := []string{"r5.xlarge", "m5.xlarge"}
			want := map[string]float64{}
			for _, c := range []struct {
				spec   sim.Spec
				setup  awssim.Setup
				hourly float64
			}{
				{sim.Spec{Name: "plain", CPUs: 4}, awssim.Setup{}, 0.2},
				{sim.Spec{Name: "spot-in-two-zones", CPUs: 4, Spot: true, Zones: twoZones}, awssim.Setup{}, 0.07},
				{sim.Spec{Name: "managed-spot", CPUs: 4, Spot: true, Managed: true}, awssim.Setup{}, 0.06},
				{sim.Spec{Name: "prioritized"}, awsDistribution(shares{}, both...), 0.3},
				{sim.Spec{Name: "lowest-price"}, awsDistribution(shares{OnDemandAllocationStrategy: new("lowest-price")}, both...), 0.2},
				{sim.Spec{Name: "requirements"}, awssim.Setup{Group: awsOverrides(awsRequirements(4, 0, "r*"))}, 0.3},
				{sim.Spec{Name: "mixed-spot"}, awsDistribution(shares{OnDemandPercentageAboveBaseCapacity: new(int32(0))}, "r7i.xlarge", both[0], both[1]), 0.08},
				{sim.Spec{Name: "a-quarter-on-demand"}, awsDistribution(shares{OnDemandPercentageAboveBaseCapacity: new(int32(25))}, both...), 0.25*0.3 + 0.75*0.08},
				{sim.Spec{Name: "below-base", Size: 1}, awsDistribution(shares{OnDemandBaseCapacity: new(int32(2)), OnDemandPercentageAboveBaseCapacity: new(int32(0))}, both...), 0.3},
				{sim.Spec{Name: "at-base", Size: 2}, awsDistribution(shares{OnDemandBaseCapacity: new(int32(2)), OnDemandPercentageAboveBaseCapacity: new(int32(0))}, both...), 0.08},
				{sim.Spec{Name: "unlisted"}, awsDistribution(shares{}, "g4dn.xlarge"), 0},
			} {
				a.addWith(t, c.spec, c.setup)
				want[c.spec.Name] = c.hourly
			}
			a.wantPrices(t, want)
			if calls := a.Faults().Calls(priceCalls); !wantCalls(calls) {
				t.Errorf("%d calls with a page size of %d", calls, pageSize)
			}
		})
	}
}

func TestAWSPricesOfManyTypes(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		var products []cloud.Product
		for i := range 100 {
			name := fmt.Sprintf("u7in-%dtb.224xlarge", i)
			a.SetPrice(name, awssim.Price{OnDemand: float64(i + 1)})
			products = append(products, cloud.Product{Type: cloud.InstanceType{Name: name}})
		}
		prices := require.Value(a.subject.Cloud.(cloud.Pricer).Prices(t.Context(), products))(t)
		for i, product := range products {
			if prices[product].Hourly != float64(i+1) {
				t.Errorf("%s costs %+v", product.Type.Name, prices[product])
			}
		}
	})
}

func TestAWSPricePermissionsAreSeparate(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		a.add(t, sim.Spec{Name: "plain"})
		a.add(t, sim.Spec{Name: "spot", Spot: true})
		allow := a.forbid("GetProducts")
		a.wantPrices(t, map[string]float64{"plain": 0, "spot": 0.0384})
		allow()
		a.forbid("DescribeSpotPriceHistory")
		a.wantPrices(t, map[string]float64{"plain": 0.096, "spot": 0})
		a.forbid("GetProducts")
		for _, spot := range []bool{false, true} {
			_, err := a.subject.Cloud.(cloud.Pricer).Prices(t.Context(), []cloud.Product{{Spot: spot}})
			wantOnly(t, err, cloud.ErrForbidden)
		}
	})
}

// hostRecorder has no network: it notes the host, and hands the request to the simulator.
type hostRecorder struct {
	*awssim.Cloud
	host string
}

func (h *hostRecorder) Do(r *http.Request) (*http.Response, error) {
	h.host = r.URL.Host
	return h.Cloud.Do(r)
}

func TestAWSPriceListEndpoint(t *testing.T) {
	for _, c := range []struct{ region, configured, environment, want string }{
		{"us-west-2", "", "", "api.pricing.us-east-1.amazonaws.com"},
		{"eu-west-1", "", "", "api.pricing.eu-central-1.amazonaws.com"},
		{"ap-northeast-1", "", "", "api.pricing.ap-south-1.amazonaws.com"},
		{"eu-west-1", "http://127.0.0.1:2", "", "127.0.0.1:2"},
		{"eu-west-1", "", "http://127.0.0.1:3", "127.0.0.1:3"},
		{"us-gov-west-1", "", "", ""},
		{"cn-north-1", "", "", ""},
	} {
		account := awssim.InMemory()
		setEnv(t, append(account.Env(), "AWS_ENDPOINT_URL="+c.environment))
		client := &hostRecorder{Cloud: account}
		pricer := require.Value(aws.New(t.Context(), aws.Config{Region: c.region, Endpoint: c.configured}, slog.New(slog.DiscardHandler), sdkconfig.WithHTTPClient(client)))(t)
		if _, err := pricer.Prices(t.Context(), []cloud.Product{{}}); client.host != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: asked %q, with error %v", c, client.host, err)
		}
	}
}
