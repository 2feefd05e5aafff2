package aws

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"regexp"
	"strconv"
)

// userData is what a node's user data says about it, as far as that shows without running it.
type userData struct {
	family imageFamily
	// maxPods is zero unless a number is given.
	maxPods int64
	// computesMaxPods reports a pod limit that is computed on the node.
	computesMaxPods bool
	// overridesReservations reports that the image's kubelet reservations are overridden.
	overridesReservations bool
	// localDisks reports that pods are stored on the instance store.
	localDisks bool
}

// maxUserData bounds what EC2's 16 KB of user data may unpack to.
const maxUserData = 1 << 20

// Each setting is spelled as a flag, in nodeadm's YAML or JSON, and in Bottlerocket's TOML.
var (
	commentLine     = regexp.MustCompile(`(?m)^\s*#.*$`)
	amazonLinuxBoot = regexp.MustCompile(`/etc/eks/bootstrap\.sh|node\.eks\.aws`)
	bottlerocketSet = regexp.MustCompile(`\[settings\.kubernetes|settings\.kubernetes\.`)
	maxPodsNumber   = regexp.MustCompile(`(?:max-pods|maxPods)["']?[ \t]*[=: ][ \t]*["']?(\d{1,5})\b`)
	maxPodsSetting  = regexp.MustCompile(`[^-]--max-pods|maxPods|use-max-pods[ =]+["']?false`)
	reservations    = regexp.MustCompile(`(?:kube|system)(?:-r|R)eserved(?:[^-\w]|$)|eviction(?:-h|H)ard|maxPodsExpression`)
	localDisks      = regexp.MustCompile(`(?i)local-disks[ =]+["']?raid0|strategy["']?:\s*["']?raid0|ephemeral-storage["', ]+init`)
)

// parseUserData takes user data as the API returns it: in base64, perhaps gzipped.
func parseUserData(encoded string) userData {
	text := commentLine.ReplaceAll(decodeUserData(encoded), nil)
	data := userData{overridesReservations: reservations.Match(text), localDisks: localDisks.Match(text)}
	switch {
	case amazonLinuxBoot.Match(text):
		data.family = amazonLinux
	case bottlerocketSet.Match(text):
		data.family = bottlerocket
	}
	// As on a command line, the last one wins.
	for _, match := range maxPodsNumber.FindAllSubmatch(text, -1) {
		data.maxPods, _ = strconv.ParseInt(string(match[1]), 10, 64)
	}
	data.computesMaxPods = data.maxPods == 0 && maxPodsSetting.Match(text)
	return data
}

// decodeUserData returns as much as can be read.
func decodeUserData(encoded string) []byte {
	raw, _ := base64.StdEncoding.DecodeString(encoded)
	unpacker, err := gzip.NewReader(bytes.NewReader(raw))
	if err != nil {
		return raw
	}
	unpacked, _ := io.ReadAll(io.LimitReader(unpacker, maxUserData))
	return unpacked
}
