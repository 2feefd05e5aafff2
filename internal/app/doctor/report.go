package doctor

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
)

// Severity is how bad a finding is.
type Severity string

// The severities, worst first.
const (
	// Blocks keeps needed nodes from coming, or gets working ones deleted.
	Blocks Severity = "blocks"
	// Wastes buys or keeps nodes that are not needed.
	Wastes Severity = "wastes"
	// Warning may be intended, or costs little.
	Warning Severity = "warning"
)

var severities = []Severity{Blocks, Wastes, Warning}

// Report is the result of all checks.
type Report struct {
	// Findings are worst first.
	Findings []Finding `json:"findings"`
	Skipped  []Skipped `json:"skipped"`
}

// Finding is one thing that is wrong.
type Finding struct {
	Severity Severity `json:"severity"`
	Check    string   `json:"check"`
	Object   string   `json:"object"`
	// Reason is set on a finding that reports one of nodeweir's own conditions.
	Reason  condition.Reason `json:"reason,omitempty"`
	Problem string           `json:"problem"`
	Effect  string           `json:"effect"`
	Fix     string           `json:"fix"`
	// ExcessReplicas is set on each finding about an HPA.
	ExcessReplicas *ExcessReplicas `json:"holds,omitempty"`
}

// ExcessReplicas are the replicas that an HPA keeps beyond what the measured load
// needs, with their total requests.
type ExcessReplicas struct {
	Replicas    int32 `json:"replicas"`
	MilliCPU    int64 `json:"milliCPU"`
	MemoryBytes int64 `json:"memoryBytes"`
}

// Skipped is a check that could not run, or not on everything.
type Skipped struct {
	Check  string `json:"check"`
	Reason string `json:"reason"`
}

func worstFirst(a, b Finding) int {
	return cmp.Or(
		cmp.Compare(slices.Index(severities, a.Severity), slices.Index(severities, b.Severity)),
		cmp.Compare(b.ExcessReplicas.weight(), a.ExcessReplicas.weight()))
}

// weight orders findings by their excess requests. It counts 4 GiB of memory as one CPU, as in general-purpose
// machines. A finding that is not about an HPA concerns entire nodes, so it has the highest weight.
func (e *ExcessReplicas) weight() int64 {
	const bytesPerMilliCPU, wholeNodes = 4 << 30 / 1000, 1 << 62
	if e == nil {
		return wholeNodes
	}
	return e.MilliCPU + e.MemoryBytes/bytesPerMilliCPU
}

func (e *ExcessReplicas) String() string {
	if e.Replicas == 0 {
		return "no extra replica at present"
	}
	return fmt.Sprintf("%s, requesting %s CPU and %s of memory", phrase.Count(e.Replicas, "replica"),
		resource.NewMilliQuantity(e.MilliCPU, resource.DecimalSI),
		phrase.Amount(corev1.ResourceMemory, *resource.NewQuantity(e.MemoryBytes, resource.BinarySI)))
}

// Count returns the number of findings of a severity.
func (r Report) Count(severity Severity) int {
	count := 0
	for _, finding := range r.Findings {
		if finding.Severity == severity {
			count++
		}
	}
	return count
}

// WriteText prints the report for a terminal. Lines are not wrapped, so that the
// commands in them can be copied.
func (r Report) WriteText(w io.Writer) error {
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintln(&out, phrase.Printable(fmt.Sprintf(format, args...))) }
	for _, f := range r.Findings {
		line("%-8s %s (%s)", strings.ToUpper(string(f.Severity)), f.Object, f.Check)
		line("  Found:  %s", f.Problem)
		line("  Effect: %s", f.Effect)
		if f.ExcessReplicas != nil {
			line("  Holds:  %s", f.ExcessReplicas)
		}
		line("  Fix:    %s", f.Fix)
		line("")
	}

	var skipped phrase.Grouping[string]
	for _, s := range r.Skipped {
		skipped.Add(s.Reason, s.Check)
	}
	for reason, names := range skipped.All() {
		line("%-8s %s", "SKIPPED", strings.Join(names, ", "))
		line("  %s", reason)
		line("")
	}
	line("%s", r.summary())
	if slices.ContainsFunc(r.Skipped, func(s Skipped) bool { return s.Check == pinnedCheck }) {
		line("To find pinned and oversized nodes, run nodeweir savings, which needs nothing installed.")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func (r Report) summary() string {
	found := "No findings."
	if len(r.Findings) > 0 {
		found = fmt.Sprintf("%s: %d blocking, %d wasteful, %s.", phrase.Count(len(r.Findings), "finding"),
			r.Count(Blocks), r.Count(Wastes), phrase.Count(r.Count(Warning), "warning"))
	}
	return fmt.Sprintf("%s %d of %d checks ran in full.", found, len(checks)-len(r.Skipped), len(checks))
}
