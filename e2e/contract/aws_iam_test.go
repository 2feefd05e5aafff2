package contract

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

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
	for file, role := range map[string]struct {
		addedTo          string
		writes, launches bool
	}{
		"aws-read-only.json":        {},
		"aws.json":                  {writes: true},
		"aws-launch-instances.json": {addedTo: "aws.json", writes: true, launches: true},
	} {
		t.Run(file, func(t *testing.T) {
			allowed := awsOperationsIn(t, file)
			if role.addedTo != "" {
				allowed = append(allowed, awsOperationsIn(t, role.addedTo)...)
			}
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.machineOf(t, sim.Spec{Name: "managed", Managed: true}, awssim.Setup{Group: awsOverrides(awsRequirements(2, 0))})
				a.machineOf(t, sim.Spec{Name: "old"}, awssim.Setup{Group: awsLaunchConfiguration("old")})
				a.add(t, sim.Spec{Name: "spot", Spot: true})
				a.prices(t)
				g := a.addStalledGroup(t)
				if role.launches {
					a.AllowLaunchInstances()
					a.launch(t, a.add(t, sim.Spec{Name: "launching"}), "a", 1)
				}
				if role.writes {
					require.NoError(t, a.Cancel(t.Context(), g, 1, nil))
					require.NoError(t, a.Delete(t.Context(), g, idsIn(g, cloud.Running), nil))
				}

				if others := a.Faults().Calls(nil) - a.calls(allowed...); others > 0 {
					t.Errorf("%d calls are outside the policy", others)
				}
				for _, operation := range allowed {
					// LaunchInstances needs CreateFleet, which AWS calls.
					if a.calls(operation) == 0 && (!role.launches || operation != "CreateFleet") {
						t.Errorf("%s is allowed but never called", operation)
					}
				}
			})
		})
	}
}

func TestAWSPoliciesSuitEveryPartitionAndTagValue(t *testing.T) {
	for _, file := range []string{"aws.json", "aws-read-only.json", "aws-launch-instances.json"} {
		text, err := os.ReadFile("../../deploy/iam/" + file)
		require.NoError(t, err)
		var policy struct {
			Statement []struct {
				Action    []string
				Resource  string
				Condition map[string]map[string]string
			}
		}
		require.NoError(t, json.Unmarshal(text, &policy))
		for _, statement := range policy.Statement {
			if statement.Resource != "*" && !strings.HasPrefix(statement.Resource, "arn:*:") {
				t.Errorf("%s: %s names a partition", file, statement.Resource)
			}
			tagged := map[string]map[string]string{"Null": {"aws:ResourceTag/k8s.io/cluster-autoscaler/CLUSTER_NAME": "false"}}
			resizes := slices.Contains(statement.Action, "autoscaling:SetDesiredCapacity") || slices.Contains(statement.Action, "autoscaling:LaunchInstances")
			if resizes && !reflect.DeepEqual(statement.Condition, tagged) {
				t.Errorf("%s: writes have the condition %v, want only that the cluster's tag exists", file, statement.Condition)
			}
		}
	}
}

func TestAWSWarnsOfAGroupOutsideThePolicy(t *testing.T) {
	const clusterTag = "k8s.io/cluster-autoscaler/" + sim.ClusterName
	retag := func(key, value string) awssim.Setup {
		return awssim.Setup{Group: func(asg *astypes.AutoScalingGroup) {
			asg.Tags = slices.DeleteFunc(asg.Tags, func(tag astypes.TagDescription) bool { return *tag.Key == clusterTag })
			awsTags(map[string]string{key: value})(asg)
		}}
	}
	inAWS(t, func(t *testing.T, a *awsAccount) {
		if g := a.addWith(t, sim.Spec{Name: "shared"}, retag(clusterTag, "true")); len(g.Warnings) > 0 {
			t.Errorf("a value other than owned: %q", g.Warnings)
		}
		g := a.addWith(t, sim.Spec{}, retag(clusterTag+"-typo", "true"))
		wantMention(t, `no tag "`+clusterTag+`"`, g.Warnings.Strings()...)

		require.NoError(t, a.Increase(t.Context(), g, 1))
		if g = a.read(t, g.ID); len(g.Warnings) > 0 {
			t.Errorf("the role may resize the group, yet: %q", g.Warnings)
		}

		a.AllowLaunchInstances()
		g = a.addWith(t, sim.Spec{Name: "launching"}, retag(clusterTag+"-typo", "true"))
		wantMention(t, `no tag "`+clusterTag+`"`, g.Warnings.Strings()...)
		a.launch(t, g, "a", 1)
		if g = a.read(t, g.ID); len(g.Warnings) > 0 {
			t.Errorf("the role may launch in the group, yet: %q", g.Warnings)
		}
	})
}
