package cloud

// InstanceType is all that the price of an instance depends on, apart from where and how it is bought.
type InstanceType struct {
	Name string  `json:"name"`
	CPUs float64 `json:"cpus"`
	GiB  float64 `json:"gib"`
	// Accelerators counts GPUs and similar devices.
	Accelerators float64 `json:"accelerators,omitempty"`
}
