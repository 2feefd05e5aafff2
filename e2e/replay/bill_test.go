package replay

import (
	"math/rand/v2"
	"testing"
)

func TestCharge(t *testing.T) {
	node := typeNamed("m5.2xlarge")
	price, room := node.hourlyPrice, node.room()
	onlyCPU := resources{milliCPU: room.milliCPU}
	for name, c := range map[string]struct {
		use  instanceUse
		want bill
	}{
		"booting":   {instanceUse{node, false, resources{}}, bill{booting: price}},
		"empty":     {instanceUse{node, true, resources{}}, bill{empty: price}},
		"full":      {instanceUse{node, true, room}, bill{needed: price}},
		"half full": {instanceUse{node, true, resources{room.milliCPU / 2, room.memoryMiB / 2}}, bill{needed: price / 2, spare: price / 2}},
		"only CPU":  {instanceUse{node, true, onlyCPU}, bill{needed: leastHourlyPrice(onlyCPU), stranded: price - leastHourlyPrice(onlyCPU)}},
	} {
		got := charge([]instanceUse{c.use}, 1)
		if !near(got.needed, c.want.needed) || !near(got.booting, c.want.booting) || !near(got.empty, c.want.empty) ||
			!near(got.spare, c.want.spare) || !near(got.stranded, c.want.stranded) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestThePartsOfABillAddUp(t *testing.T) {
	const hours = 0.25
	random := rand.New(rand.NewPCG(1, 0))
	for range 1000 {
		var fleet []instanceUse
		price := 0.0
		for range random.IntN(10) {
			use := instanceUse{instanceType: catalogue[random.IntN(len(catalogue))], joined: random.IntN(5) > 0}
			if use.joined && random.IntN(5) > 0 {
				use.requested = resources{random.IntN(use.room().milliCPU), random.IntN(use.room().memoryMiB)}
			}
			fleet, price = append(fleet, use), price+use.hourlyPrice*hours
		}
		if b := charge(fleet, hours); !near(b.total(), price) || min(b.needed, b.spare, b.stranded) < -1e-9 {
			t.Fatalf("%+v costs $%f, but its bill is %+v", fleet, price, b)
		}
	}
}
