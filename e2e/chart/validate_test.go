package chart

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
)

// Helm renders all of these. An empty cause is a config that nodeweir starts with.
func TestTheUpgradeHookRefusesWhatNodeweirCannotStartWith(t *testing.T) {
	t.Parallel()
	for values, cause := range map[string]string{
		example(t, "eks.yaml"):                          "",
		"config: {pools: [{match: a, min: 3, max: 2}]}": "above this entry's max",
		"config: {pools: [{match: a, schedules: [{start: 0 8 * * *, duration: 1h, min: 1, timeZone: Europe/Berln}]}]}": "is not a time zone",
		"poolFlags: ['--nodes=5:1:workers']": "min 5 is above max 1",
	} {
		pod := typed[batchv1.Job](t, render(t, withPools, values), "Job", "nodeweir-validate").Spec.Template
		dir, args := t.TempDir(), slices.Clone(pod.Spec.Containers[0].Args)
		args[1] = filepath.Base(args[1])
		require.NoError(t, os.WriteFile(filepath.Join(dir, args[1]), []byte(pod.Annotations["nodeweir.io/config"]), 0o600))
		if r := require.Value(nodeweir.Run(t.Context(), dir, nil, args...))(t); (r.Code == 0) != (cause == "") || !strings.Contains(r.Stderr, cause) {
			t.Errorf("%s: got %+v, want %q", values, r, cause)
		}
	}
}
