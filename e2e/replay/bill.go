package replay

// instanceUse is the state of one running instance.
type instanceUse struct {
	instanceType
	// joined is whether its node exists.
	joined bool
	// requested is the sum over its pods, without the DaemonSet's.
	requested resources
}

// bill is a cost in US dollars, divided by what it paid for.
type bill struct {
	// needed is the least that the pods on the nodes could have cost.
	needed float64
	// booting is instances without a node, and empty is nodes with only the DaemonSet's pod.
	booting, empty float64
	// spare is the share of each other node that is free in both CPU and memory.
	spare float64
	// stranded is the rest: CPU that is left over where memory is taken or the reverse, and
	// the overhead of nodes that are smaller than they could be.
	stranded float64
}

func (b bill) total() float64 { return b.needed + b.booting + b.empty + b.spare + b.stranded }

func (b *bill) add(other bill) {
	b.needed += other.needed
	b.booting += other.booting
	b.empty += other.empty
	b.spare += other.spare
	b.stranded += other.stranded
}

// charge is the bill for a fleet that stays as it is for some hours.
func charge(fleet []instanceUse, hours float64) bill {
	var b bill
	var requested resources
	used := 0.0
	for _, instance := range fleet {
		price := instance.hourlyPrice * hours
		switch {
		case !instance.joined:
			b.booting += price
		case instance.requested == resources{}:
			b.empty += price
		default:
			share := instance.requested.shareOf(instance.room())
			used += price * share
			b.spare += price * (1 - share)
			requested = requested.plus(instance.requested)
		}
	}
	b.needed = leastHourlyPrice(requested) * hours
	b.stranded = used - b.needed
	return b
}
