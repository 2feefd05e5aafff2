package contract

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// awsOperationsIn returns the operations that one of the shipped policies allows.
func awsOperationsIn(t *testing.T, file string) (operations []string) {
	t.Helper()
	text, err := os.ReadFile("../../deploy/iam/" + file)
	require.NoError(t, err)
	var policy struct{ Statement []struct{ Action []string } }
	require.NoError(t, json.Unmarshal(text, &policy))
	for _, statement := range policy.Statement {
		for _, action := range statement.Action {
			_, operation, _ := strings.Cut(action, ":")
			operations = append(operations, operation)
		}
	}
	return operations
}

// TestAWSPoliciesAllowExactlyWhatIsCalled checks actions only: the simulator
// does not evaluate resources or conditions.
func TestAWSPoliciesAllowExactlyWhatIsCalled(t *testing.T) {
	for file, writes := range map[string]bool{"aws.json": true, "aws-read-only.json": false} {
		t.Run(file, func(t *testing.T) {
			allowed := awsOperationsIn(t, file)
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.machineOf(t, sim.Spec{Name: "managed", Managed: true}, awssim.Setup{Group: awsOverrides(awsRequirements(2, 0))})
				a.machineOf(t, sim.Spec{Name: "old"}, awssim.Setup{Group: awsLaunchConfiguration("old")})
				a.add(t, sim.Spec{Name: "spot", Spot: true})
				a.prices(t)
				g := a.addStalledGroup(t)
				if writes {
					require.NoError(t, a.Cancel(t.Context(), g, 1))
					require.NoError(t, a.Delete(t.Context(), g, idsIn(g, cloud.Running)))
				}

				if others := a.Faults().Calls(nil) - a.calls(allowed...); others > 0 {
					t.Errorf("%d calls are outside the policy", others)
				}
				for _, operation := range allowed {
					if a.calls(operation) == 0 {
						t.Errorf("%s is allowed but never called", operation)
					}
				}
			})
		})
	}
}
