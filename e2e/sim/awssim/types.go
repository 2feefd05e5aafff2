package awssim

import (
	"math"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// instanceType is one row of EC2's catalogue.
type instanceType struct {
	name       string
	vCPUs, miB int
	// interfaces is for each network card, and addresses for each interface.
	interfaces, addresses int
	extras                func(*ec2types.InstanceTypeInfo)
}

var instanceTypes = []instanceType{
	{"c5.xlarge", 4, 8192, 4, 15, nil},
	{"dl1.24xlarge", 96, 786432, 15, 50, func(info *ec2types.InstanceTypeInfo) { gpus("Habana", 8)(info); fourCards(info) }},
	{"g4ad.xlarge", 4, 16384, 2, 4, gpus("AMD", 1)},
	{"g4dn.xlarge", 4, 16384, 3, 10, gpus("NVIDIA", 1)},
	{"g6f.large", 2, 8192, 2, 10, gpus("NVIDIA", 0)},
	{"inf2.xlarge", 4, 16384, 4, 15, func(info *ec2types.InstanceTypeInfo) {
		info.NeuronInfo = &ec2types.NeuronInfo{NeuronDevices: []ec2types.NeuronDeviceInfo{
			{Count: aws.Int32(1), CoreInfo: &ec2types.NeuronDeviceCoreInfo{Count: aws.Int32(2)}},
		}}
	}},
	{"m5.2xlarge", 8, 32768, 4, 15, nil},
	{"m5.large", 2, 8192, 3, 10, nil},
	{"m5.xlarge", 4, 16384, 4, 15, nil},
	{"m5d.large", 2, 8192, 3, 10, func(info *ec2types.InstanceTypeInfo) {
		info.InstanceStorageInfo = &ec2types.InstanceStorageInfo{TotalSizeInGB: aws.Int64(75)}
	}},
	{"m5d.xlarge", 4, 16384, 4, 15, func(info *ec2types.InstanceTypeInfo) {
		info.InstanceStorageInfo = &ec2types.InstanceStorageInfo{TotalSizeInGB: aws.Int64(150)}
	}},
	{"p4d.24xlarge", 96, 1179648, 15, 50, func(info *ec2types.InstanceTypeInfo) { gpus("NVIDIA", 8)(info); fourCards(info) }},
	{"r5.16xlarge", 64, 524288, 15, 50, nil},
	{"r5.2xlarge", 8, 65536, 4, 15, nil},
	{"r5.4xlarge", 16, 131072, 8, 30, nil},
	{"r5.large", 2, 16384, 3, 10, nil},
	{"r5.xlarge", 4, 32768, 4, 15, nil},
	{"r7i.4xlarge", 16, 131072, 8, 30, nil},
	{"r7i.xlarge", 4, 32768, 4, 15, nil},
	{"t3.large", 2, 8192, 3, 12, nil},
	{"t3.medium", 2, 4096, 3, 6, nil},
	{"t4g.medium", 2, 4096, 3, 6, nil},
	{"t4g.small", 2, 2048, 3, 4, nil},
	{"t4g.xlarge", 4, 16384, 4, 15, nil},
}

// gpus takes a count of zero for a fraction of one GPU, as EC2 does.
func gpus(maker string, count int32) func(*ec2types.InstanceTypeInfo) {
	return func(info *ec2types.InstanceTypeInfo) {
		info.GpuInfo = &ec2types.GpuInfo{Gpus: []ec2types.GpuDeviceInfo{{Manufacturer: &maker, Count: &count, LogicalGpuCount: aws.Int32(max(count, 1))}}}
	}
}

func fourCards(info *ec2types.InstanceTypeInfo) {
	network := info.NetworkInfo
	each := *network.MaximumNetworkInterfaces
	for index := int32(1); index < 4; index++ {
		network.NetworkCards = append(network.NetworkCards, ec2types.NetworkCardInfo{NetworkCardIndex: aws.Int32(index), MaximumNetworkInterfaces: &each})
	}
	network.MaximumNetworkInterfaces = aws.Int32(4 * each)
}

func (t instanceType) arch() ec2types.ArchitectureType {
	if strings.HasPrefix(t.name, "t4g.") {
		return ec2types.ArchitectureTypeArm64
	}
	return ec2types.ArchitectureTypeX8664
}

func (t instanceType) info() ec2types.InstanceTypeInfo {
	info := ec2types.InstanceTypeInfo{
		InstanceType:  ec2types.InstanceType(t.name),
		Hypervisor:    ec2types.InstanceTypeHypervisorNitro,
		ProcessorInfo: &ec2types.ProcessorInfo{SupportedArchitectures: []ec2types.ArchitectureType{t.arch()}},
		VCpuInfo:      &ec2types.VCpuInfo{DefaultVCpus: int32Of(t.vCPUs)},
		MemoryInfo:    &ec2types.MemoryInfo{SizeInMiB: aws.Int64(int64(t.miB))},
		NetworkInfo: &ec2types.NetworkInfo{
			DefaultNetworkCardIndex:   aws.Int32(0),
			MaximumNetworkInterfaces:  int32Of(t.interfaces),
			Ipv4AddressesPerInterface: int32Of(t.addresses),
			NetworkCards:              []ec2types.NetworkCardInfo{{NetworkCardIndex: aws.Int32(0), MaximumNetworkInterfaces: int32Of(t.interfaces)}},
		},
	}
	if t.extras != nil {
		t.extras(&info)
	}
	return info
}

func findType(name string) (instanceType, bool) {
	i := slices.IndexFunc(instanceTypes, func(t instanceType) bool { return t.name == name })
	return instanceTypes[max(i, 0)], i >= 0
}

// instanceTypesIn returns the types that a query names, by parameter or by filter.
func instanceTypesIn(q query) ([]string, *apiError) {
	names := q.list("InstanceType")
	for _, name := range names {
		if _, exists := findType(name); !exists {
			return nil, badRequest("InvalidInstanceType", "The following supplied instance types do not exist: [%s]", name)
		}
	}
	for _, f := range q.filters("Filter", "Value") {
		if f.name != "instance-type" {
			return nil, badRequest("InvalidParameterValue", "The filter %s is not simulated", f.name)
		}
		names = append(names, f.values...)
	}
	return names, nil
}

func (c *Cloud) describeInstanceTypes(q query) (any, *apiError) {
	names, apiErr := instanceTypesIn(q)
	if apiErr != nil {
		return nil, apiErr
	}
	var infos []ec2types.InstanceTypeInfo
	for _, t := range instanceTypes {
		if len(names) == 0 || slices.Contains(names, t.name) {
			infos = append(infos, t.info())
		}
	}
	infos, next, apiErr := page(c, q, paging{"MaxResults", 100, 100}, infos)
	return struct {
		InstanceTypeSet []ec2types.InstanceTypeInfo
		NextToken       *string
	}{infos, next}, apiErr
}

func (c *Cloud) matchInstanceTypes(q query) (any, *apiError) {
	const required = "InstanceRequirements."
	if !q.Has(required+"VCpuCount.Min") || !q.Has(required+"MemoryMiB.Min") {
		return nil, badRequest("MissingParameter", "VCpuCount and MemoryMiB are required.")
	}
	within := func(name string, value int) bool {
		return value >= q.number(required+name+".Min", 0) && value <= q.number(required+name+".Max", math.MaxInt)
	}
	allowed, excluded := q.list(required+"AllowedInstanceType"), q.list(required+"ExcludedInstanceType")

	var matches []ec2types.InstanceTypeInfoFromInstanceRequirements
	for _, t := range instanceTypes {
		named := func(pattern string) bool {
			matched, _ := path.Match(pattern, t.name)
			return matched
		}
		accelerators := 0
		if gpu := t.info().GpuInfo; gpu != nil {
			accelerators = int(*gpu.Gpus[0].Count)
		}
		if within("VCpuCount", t.vCPUs) && within("MemoryMiB", t.miB) && within("AcceleratorCount", accelerators) &&
			slices.Contains(q.list("ArchitectureType"), string(t.arch())) &&
			(len(allowed) == 0 || slices.ContainsFunc(allowed, named)) && !slices.ContainsFunc(excluded, named) {
			matches = append(matches, ec2types.InstanceTypeInfoFromInstanceRequirements{InstanceType: &t.name})
		}
	}
	matches, next, apiErr := page(c, q, paging{"MaxResults", 1000, 1000}, matches)
	return struct {
		InstanceTypeSet []ec2types.InstanceTypeInfoFromInstanceRequirements
		NextToken       *string
	}{matches, next}, apiErr
}
