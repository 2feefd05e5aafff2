package replay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
	"github.com/nodeweir/nodeweir/e2e/testenv/replica"
)

var (
	crds        = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	nodeClasses = schema.GroupVersionResource{Group: "karpenter.kwok.sh", Version: "v1alpha1", Resource: "kwoknodeclasses"}
	nodePools   = schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodepools"}
	nodeClaims  = schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"}
)

// consolidateAfter allows for the 15 s that Karpenter always waits before it acts on a decision
// (commandValidationDelay in pkg/controllers/disruption/consolidation.go).
const consolidateAfter = unneededTime - 15*time.Second

// nodeClass keeps the kwok provider from ever creating a Node. The test environment's kubelets do that.
const nodeClass = `
apiVersion: karpenter.kwok.sh/v1alpha1
kind: KWOKNodeClass
metadata: {name: default}
spec: {nodeRegistrationDelay: 24h}
`

// nodePool allows the whole catalogue, and lifts the default limit on disruption of a tenth of the nodes.
const nodePool = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    metadata: {labels: %s}
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
      expireAfter: Never
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: %s
    budgets: [{nodes: "100%%"}]
`

var karpenterFlags = []string{
	// By default it launches a node for each pod that merely prefers a host of its own.
	"--preference-policy=Ignore",
	// A node that a pod was planned for is exempt from consolidation for twice this time, and at least 10 s.
	"--batch-max-duration=5s",
	"--disable-leader-election",
	"--metrics-port=0",
	"--health-probe-port=0",
	"--log-level=debug",
}

// karpenter is Karpenter's kwok provider. KARPENTER names the binary, and
// KARPENTER_SOURCE the directory of its Go module, which has the CRDs.
type karpenter struct {
	claims  *nodeClaimCloud
	process *process.Process
	log     string
}

func newKarpenter(aws *awssim.Cloud) *karpenter { return &karpenter{claims: newNodeClaimCloud(aws)} }

func (k *karpenter) cloud() sim.Cloud { return k.claims }

func (k *karpenter) start(ctx context.Context, plane *controlplane.ControlPlane, dir string) error {
	if err := replica.RequireLoopbackOnly(); err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(plane.Config)
	if err != nil {
		return err
	}
	if err := installKarpenter(ctx, client); err != nil {
		return fmt.Errorf("installing Karpenter: %w", err)
	}
	if err := plane.Run(ctx, k.claims.component(client)); err != nil {
		return err
	}
	typesFile := filepath.Join(dir, "instance-types.json")
	if err := writeInstanceTypes(typesFile); err != nil {
		return err
	}

	cmd := exec.CommandContext(ctx, os.Getenv("KARPENTER"), append([]string{"--instance-types-file-path=" + typesFile}, karpenterFlags...)...)
	cmd.Env = []string{"KUBECONFIG=" + plane.Kubeconfig}
	k.log = filepath.Join(dir, "karpenter.log")
	k.process, err = process.Start(cmd, k.log)
	return err
}

func (k *karpenter) crashed() error {
	if !k.process.Running() {
		return fmt.Errorf("the Karpenter process exited: see %s", k.log)
	}
	return nil
}

func (k *karpenter) verify(context.Context) error { return k.claims.err() }

func (k *karpenter) kill() {
	if k.process != nil {
		k.process.Kill()
	}
}

func installKarpenter(ctx context.Context, client dynamic.Interface) error {
	// These are pkg/apis/crds and kwok/apis/crds.
	files, err := filepath.Glob(filepath.Join(os.Getenv("KARPENTER_SOURCE"), "*", "apis", "crds", "*.yaml"))
	if err != nil || len(files) == 0 {
		return errors.Join(err, errors.New("KARPENTER_SOURCE has no CRDs: set it to the directory of Karpenter's module"))
	}
	for _, file := range files {
		manifest, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := createObject(ctx, client.Resource(crds), manifest); err != nil {
			return err
		}
	}
	labels, err := json.Marshal(workerLabels)
	if err != nil {
		return err
	}
	if err := createObject(ctx, client.Resource(nodeClasses), []byte(nodeClass)); err != nil {
		return err
	}
	return createObject(ctx, client.Resource(nodePools), fmt.Appendf(nil, nodePool, labels, consolidateAfter))
}

// createObject retries while the API server does not yet serve a new CRD.
func createObject(ctx context.Context, client dynamic.ResourceInterface, manifest []byte) error {
	var object unstructured.Unstructured
	if err := yaml.Unmarshal(manifest, &object); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, tick, startTimeout, true, func(ctx context.Context) (bool, error) {
		_, err := client.Create(ctx, &object, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
		if apierrors.IsNotFound(err) {
			return false, nil
		}
		return true, err
	})
}

// kwokInstanceType is InstanceTypeOptions in kwok/cloudprovider/helpers.go.
type kwokInstanceType struct {
	Name             string              `json:"name"`
	Architecture     string              `json:"architecture"`
	OperatingSystems []corev1.OSName     `json:"operatingSystems"`
	Resources        corev1.ResourceList `json:"resources"`
	Offerings        []kwokOffering      `json:"offerings"`
}

type kwokOffering struct {
	Price        float64
	Requirements []corev1.NodeSelectorRequirement
}

// kwokReserved is what the provider subtracts from an instance type's resources (newInstanceType in the same file).
var kwokReserved = resources{100, 10}

func writeInstanceTypes(path string) error {
	var types []kwokInstanceType
	for _, t := range catalogue {
		entry := kwokInstanceType{Name: t.name, Architecture: "amd64", OperatingSystems: []corev1.OSName{corev1.Linux}, Resources: t.allocatable.plus(kwokReserved).list()}
		for _, zone := range zones {
			entry.Offerings = append(entry.Offerings, kwokOffering{Price: t.hourlyPrice, Requirements: []corev1.NodeSelectorRequirement{
				{Key: "karpenter.sh/capacity-type", Operator: corev1.NodeSelectorOpIn, Values: []string{"on-demand"}},
				{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{awssim.Region + zone}},
			}})
		}
		types = append(types, entry)
	}
	content, err := json.Marshal(types)
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o600)
}
