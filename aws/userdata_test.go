package aws

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"strings"
	"testing"
)

var userDataCases = map[string]userData{
	"":                         {},
	"#!/bin/sh\nkubeadm join":  {},
	"/etc/eks/bootstrap.sh ab": {family: amazonLinux},

	"/etc/eks/bootstrap.sh ab --kubelet-extra-args '--max-pods=110' --use-max-pods false": {family: amazonLinux, maxPods: 110},
	"/etc/eks/bootstrap.sh ab --use-max-pods false":                                       {family: amazonLinux, computesMaxPods: true},
	"/etc/eks/bootstrap.sh ab --use-max-pods true":                                        {family: amazonLinux},
	"/etc/eks/bootstrap.sh ab --local-disks raid0":                                        {family: amazonLinux, localDisks: true},

	"kubelet --max-pods 20 --max-pods=30":        {maxPods: 30},
	"kubelet --max-pods=${LIMIT}":                {computesMaxPods: true},
	"kubelet --max-pods=99999999999999999999":    {computesMaxPods: true},
	"  # kubelet --max-pods=20\r\nkubelet":       {},
	"kubelet --kube-reserved=cpu=250m":           {overridesReservations: true},
	"kubelet --system-reserved-cgroup=/system":   {},
	`{"maxPods": 58, "evictionHard": {}}`:        {maxPods: 58, overridesReservations: true},
	"node.eks.aws/v1alpha1\r\n  maxPods: 17\r\n": {family: amazonLinux, maxPods: 17},
	"node.eks.aws\nmaxPodsExpression: '30'":      {family: amazonLinux, computesMaxPods: true, overridesReservations: true},

	"[settings.kubernetes]\nmax-pods = 29":              {family: bottlerocket, maxPods: 29},
	"[settings.kubernetes.kube-reserved]\ncpu = '100m'": {family: bottlerocket, overridesReservations: true},
}

func gzipped(t *testing.T, text string) []byte {
	t.Helper()
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if _, err := packer.Write([]byte(text)); err != nil || packer.Close() != nil {
		t.Fatal("could not gzip")
	}
	return packed.Bytes()
}

func TestUserData(t *testing.T) {
	for text, want := range userDataCases {
		for _, raw := range [][]byte{[]byte(text), gzipped(t, text)} {
			if got := parseUserData(base64.StdEncoding.EncodeToString(raw)); got != want {
				t.Errorf("%q: got %+v, want %+v", raw, got, want)
			}
		}
	}
}

func TestUserDataUnpacksOnlySoFar(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString(gzipped(t, strings.Repeat("a", 4*maxUserData)))
	if got := len(decodeUserData(encoded)); got != maxUserData {
		t.Errorf("unpacked %d bytes, want %d", got, maxUserData)
	}
}

func FuzzUserData(f *testing.F) {
	for text := range userDataCases {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		got := parseUserData(base64.StdEncoding.EncodeToString(raw))
		if got.maxPods < 0 || got.maxPods > 99999 || got.maxPods > 0 && got.computesMaxPods {
			t.Errorf("got %+v", got)
		}
	})
}
