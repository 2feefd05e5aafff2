// Package userdata works out how an instance's user data configures its node, without running
// any of it.
//
// A script may do different things on different instances, or something that cannot be
// simulated. The result is therefore a list of outcomes, which are meant to bound the real node.
//
// User data holds secrets. Parse returns no errors, logs nothing, and keeps only the settings
// that it looks for.
package userdata

import (
	"reflect"
	"slices"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// Family is a kind of node image, which decides how the kubelet is set up.
type Family string

// The families that nodeweir knows.
const (
	UnknownFamily Family = ""
	AmazonLinux   Family = "Amazon Linux"
	Bottlerocket  Family = "Bottlerocket"
	Windows       Family = "Windows"
)

// Storage is where the kubelet keeps pods' files.
type Storage int

// The places that user data can choose.
const (
	// ImageVolume is the volume that the image uses by default.
	ImageVolume Storage = iota
	// InstanceStore is all of the instance's local disks, if it has any.
	InstanceStore
	// AnyDisk is a disk or array that a script mounts, which may be any that the instance has.
	AnyDisk
)

// UserData is what user data says of a node.
type UserData struct {
	// Family is the one that the user data is written for.
	Family Family
	// Outcomes are the nodes that may result. There is at least one.
	Outcomes []Outcome
	// Incomplete reports that a part is malformed, or too large or complex to read.
	Incomplete bool
}

// Outcome is one way in which user data may set up a node.
type Outcome struct {
	// Config is merged into the image's kubelet configuration, and Flags override the result.
	Config, Flags kubelet.Settings
	// MaxPodsExpression is nodeadm's, or nil.
	MaxPodsExpression *Expression
	Storage           Storage
	// HugePages has a number of pages, as text, for each page size in bytes.
	HugePages map[int64]string
	GPUs      GPUSharing
}

// GPUSharing is how NVIDIA's device plugin offers each GPU. The zero value means once.
type GPUSharing struct {
	Replicas int64
	// Renamed reports that the replicas are offered as nvidia.com/gpu.shared.
	Renamed bool
	// Partitioned reports that a GPU is split into an unknown number of devices.
	Partitioned bool
}

// Parse reads user data as the EC2 API returns it, in base64.
func Parse(encoded string) (data UserData) {
	// One group's user data must not stop all scaling through a bug in a parser.
	defer func() {
		if recover() != nil {
			data = UserData{Outcomes: []Outcome{{Config: kubelet.UnknownSettings(), Storage: AnyDisk}}, Incomplete: true}
		}
	}()
	return parse(encoded)
}

func parse(encoded string) UserData {
	doc, sim := decode(encoded), newSimulator()
	boots := sim.explore(doc)
	// A boot that was cut short shows too little, and one that starts no kubelet or fails is
	// not the node that was meant.
	for _, unwanted := range []func(*boot) bool{
		func(b *boot) bool { return b.overLimit },
		func(b *boot) bool { return b.family == UnknownFamily },
		func(b *boot) bool { return b.exitedWithError },
	} {
		if rest := slices.DeleteFunc(slices.Clone(boots), unwanted); len(rest) > 0 {
			boots = rest
		}
	}

	data := UserData{Family: boots[0].family, Incomplete: doc.incomplete || sim.incomplete}
	for _, b := range boots {
		if !slices.ContainsFunc(data.Outcomes, func(other Outcome) bool { return reflect.DeepEqual(other, b.Outcome) }) {
			data.Outcomes = append(data.Outcomes, b.Outcome)
		}
	}
	return data
}
