package config

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// AutoscalingOptions are the autoscaler's per-group settings. A nil field keeps the autoscaler's default.
type AutoscalingOptions struct {
	ScaleDownUtilizationThreshold    *float64
	ScaleDownGPUUtilizationThreshold *float64
	ScaleDownUnneededTime            *time.Duration
	ScaleDownUnreadyTime             *time.Duration
	MaxNodeProvisionTime             *time.Duration
	ZeroOrMaxNodeScaling             *bool
	IgnoreDaemonSetsUtilization      *bool
}

// optionNames are the names of the options, as the config file spells them.
var optionNames = []string{
	"scaleDownUtilizationThreshold", "scaleDownGpuUtilizationThreshold", "scaleDownUnneededTime",
	"scaleDownUnreadyTime", "maxNodeProvisionTime", "zeroOrMaxNodeScaling", "ignoreDaemonSetsUtilization",
}

// Set parses one option as tags, kube-env and config all spell it: by the
// field's name, in any letter case. A bad value leaves the options unchanged.
func (o *AutoscalingOptions) Set(name, value string) error {
	value = strings.TrimSpace(value)
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "scaledownutilizationthreshold":
		return set(&o.ScaleDownUtilizationThreshold, ParseShare, value)
	case "scaledowngpuutilizationthreshold":
		return set(&o.ScaleDownGPUUtilizationThreshold, ParseShare, value)
	case "scaledownunneededtime":
		return set(&o.ScaleDownUnneededTime, ParseDuration, value)
	case "scaledownunreadytime":
		return set(&o.ScaleDownUnreadyTime, ParseDuration, value)
	case "maxnodeprovisiontime":
		return set(&o.MaxNodeProvisionTime, ParseDuration, value)
	case "zeroormaxnodescaling":
		return set(&o.ZeroOrMaxNodeScaling, parseBool, value)
	case "ignoredaemonsetsutilization":
		return set(&o.IgnoreDaemonSetsUtilization, parseBool, value)
	}
	return ValueError{Message: fmt.Sprintf("unknown autoscaler option %q", name), Fix: "use one of " + strings.Join(optionNames, ", ")}
}

func set[T float64 | time.Duration | bool](field **T, parse func(string) (T, error), text string) error {
	value, err := parse(text)
	if err == nil {
		*field = &value
	}
	return err
}

// Over returns o, with base filling in whatever o leaves unset.
func (o AutoscalingOptions) Over(base AutoscalingOptions) AutoscalingOptions {
	return AutoscalingOptions{
		ScaleDownUtilizationThreshold:    cmp.Or(o.ScaleDownUtilizationThreshold, base.ScaleDownUtilizationThreshold),
		ScaleDownGPUUtilizationThreshold: cmp.Or(o.ScaleDownGPUUtilizationThreshold, base.ScaleDownGPUUtilizationThreshold),
		ScaleDownUnneededTime:            cmp.Or(o.ScaleDownUnneededTime, base.ScaleDownUnneededTime),
		ScaleDownUnreadyTime:             cmp.Or(o.ScaleDownUnreadyTime, base.ScaleDownUnreadyTime),
		MaxNodeProvisionTime:             cmp.Or(o.MaxNodeProvisionTime, base.MaxNodeProvisionTime),
		ZeroOrMaxNodeScaling:             cmp.Or(o.ZeroOrMaxNodeScaling, base.ZeroOrMaxNodeScaling),
		IgnoreDaemonSetsUtilization:      cmp.Or(o.IgnoreDaemonSetsUtilization, base.IgnoreDaemonSetsUtilization),
	}
}

// ParseShare reads a share from 0 to 1, written as 0.7 or as 70%.
func ParseShare(text string) (float64, error) {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		share /= 100
	}
	// The test is written so that NaN fails too.
	if inRange := share >= 0 && share <= 1; err != nil || !inRange {
		return 0, ValueError{Message: fmt.Sprintf("%q is not a share from 0 to 1", text), Fix: "write 0.7 or 70%"}
	}
	return share, nil
}

// ParseDuration reads a duration that is not negative, in any letter case.
func ParseDuration(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || duration < 0 {
		return 0, ValueError{Message: fmt.Sprintf("%q is not a duration", text), Fix: "write 30s, 5m or 24h"}
	}
	return duration, nil
}

func parseBool(text string) (bool, error) {
	value, err := strconv.ParseBool(strings.ToLower(text))
	if err != nil {
		return false, ValueError{Message: fmt.Sprintf("%q is neither true nor false", text), Fix: "write one of the two"}
	}
	return value, nil
}
