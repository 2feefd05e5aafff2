package config

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestSetOption(t *testing.T) {
	tests := []struct {
		name, value string
		want        AutoscalingOptions
	}{
		{"scaledownutilizationthreshold", "0.7", AutoscalingOptions{ScaleDownUtilizationThreshold: new(0.7)}},
		{" scaleDownGpuUtilizationThreshold ", " 70 % ", AutoscalingOptions{ScaleDownGPUUtilizationThreshold: new(0.7)}},
		{"scaleDownUnneededTime", "1H 30M\r\n", AutoscalingOptions{ScaleDownUnneededTime: new(90 * time.Minute)}},
		{"SCALEDOWNUNREADYTIME", "0", AutoscalingOptions{ScaleDownUnreadyTime: new(time.Duration(0))}},
		{"maxnodeprovisiontime", "20m", AutoscalingOptions{MaxNodeProvisionTime: new(20 * time.Minute)}},
		{"zeroOrMaxNodeScaling", "tRUE", AutoscalingOptions{ZeroOrMaxNodeScaling: new(true)}},
		{"ignoredaemonsetsutilization", "false", AutoscalingOptions{IgnoreDaemonSetsUtilization: new(false)}},
	}
	for _, test := range tests {
		var got AutoscalingOptions
		if err := got.Set(test.name, test.value); err != nil || !reflect.DeepEqual(got, test.want) {
			t.Errorf("Set(%q, %q) = %v, giving %+v", test.name, test.value, err, got)
		}
	}
}

func TestBadOptionSaysWhatToWriteAndChangesNothing(t *testing.T) {
	tests := []struct{ name, value, want string }{
		{"scaleDownUtilizationThreshold", "70", "write 0.7 or 70%"},
		{"scaleDownUtilizationThreshold", "NaN", "share from 0 to 1"},
		{"scaleDownUtilizationThreshold", "-1%", "share from 0 to 1"},
		{"scaleDownUnneededTime", "10", "write 30s, 5m or 24h"},
		{"scaleDownUnneededTime", "-5m", "not a duration"},
		{"zeroOrMaxNodeScaling", "maybe", "neither true nor false"},
		{"scaleDownSoon", "1", "unknown autoscaler option"},
	}
	for _, test := range tests {
		before := AutoscalingOptions{ScaleDownUtilizationThreshold: new(0.5)}
		options := before
		if err := options.Set(test.name, test.value); err == nil || !strings.Contains(err.Error(), test.want) || options != before {
			t.Errorf("Set(%q, %q) = %v, giving %+v", test.name, test.value, err, options)
		}
	}
}

func TestOverCoversEveryOption(t *testing.T) {
	filled := func() AutoscalingOptions {
		var options AutoscalingOptions
		for _, field := range reflect.ValueOf(&options).Elem().Fields() {
			field.Set(reflect.New(field.Type().Elem()))
		}
		return options
	}
	top, base := filled(), filled()
	if top.Over(base) != top || (AutoscalingOptions{}).Over(base) != base {
		t.Error("an option is lost, or taken from the wrong side")
	}
}

func FuzzSetOption(f *testing.F) {
	f.Add("scaledownutilizationthreshold", "70%")
	f.Add("scaleDownUnneededTime", "1h 5m")
	f.Add("zeroOrMaxNodeScaling", "True")
	f.Fuzz(func(t *testing.T, name, value string) {
		var o AutoscalingOptions
		if err := o.Set(name, value); (err == nil) == (o == AutoscalingOptions{}) {
			t.Fatalf("error %v with options %+v", err, o)
		}
		for _, share := range []*float64{o.ScaleDownUtilizationThreshold, o.ScaleDownGPUUtilizationThreshold} {
			if inRange := share == nil || *share >= 0 && *share <= 1; !inRange {
				t.Errorf("share %v", *share)
			}
		}
		for _, duration := range []*time.Duration{o.ScaleDownUnneededTime, o.ScaleDownUnreadyTime, o.MaxNodeProvisionTime} {
			if duration != nil && *duration < 0 {
				t.Errorf("duration %v", *duration)
			}
		}
	})
}
