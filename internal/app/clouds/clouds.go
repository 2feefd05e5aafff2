// Package clouds lists the clouds that nodeweir supports.
package clouds

import (
	"slices"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/gce"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Drivers returns a driver for each cloud. The first is the default for a
// --nodes flag that does not say which cloud its group is in.
func Drivers() []cloud.Driver {
	return []cloud.Driver{
		aws.Driver(),
		gce.Driver(),
	}
}

// Schemas returns the clouds for one config.Source.
func Schemas() config.CloudSchemas {
	var schemas config.CloudSchemas
	for _, driver := range Drivers() {
		schemas = append(schemas, driver.Schema)
	}
	return schemas
}

// DriverFor returns the driver of a section that one of the Schemas made.
func DriverFor(section config.Cloud) cloud.Driver {
	drivers := Drivers()
	return drivers[slices.IndexFunc(drivers, func(d cloud.Driver) bool { return d.Schema.Key == section.Key() })]
}
