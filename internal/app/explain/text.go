package explain

import (
	"fmt"
	"io"
	"strings"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

// A page is a summary, and then sections of evidence.
type page struct{ strings.Builder }

func (p *page) summary(object, text string) { fmt.Fprintln(p, phrase.Printable(object+": "+text)) }

func (p *page) section(title string, lines ...string) {
	if len(lines) == 0 || lines[0] == "" {
		return
	}
	fmt.Fprintf(p, "\n%s\n", title)
	for _, line := range lines {
		fmt.Fprintf(p, "  %s\n", phrase.Printable(line))
	}
}

// WriteText prints the summary, and then the evidence.
func (e NodeExplanation) WriteText(w io.Writer) error {
	var out page
	out.summary("Node "+e.Name, e.Summary)
	out.section("Cost and use", e.costLines()...)
	var causes []string
	for _, cause := range e.KeptBy {
		causes = append(causes, cause.lines()...)
	}
	out.section("Kept by", causes...)
	out.section("Replacement", e.Replacement...)
	out.section("Not known", e.Unknown...)
	_, err := io.WriteString(w, out.String())
	return err
}

func (c Cause) lines() []string {
	lines := []string{string(c.Reason) + ": " + c.Message + "."}
	if c.Fix != "" {
		lines = append(lines, "  Fix: "+c.Fix+".")
	}
	return lines
}

// WriteText prints the summary, and then the explanation of the pod that has waited longest.
func (e WorkloadExplanation) WriteText(w io.Writer) error {
	var out page
	out.summary(fmt.Sprintf("%s %s/%s", e.Kind, e.Namespace, e.Name), e.Summary)
	out.section("Nodes", phrase.List(e.Nodes))
	if e.KeepsNodes != nil {
		out.section("It keeps nodes from being removed", e.KeepsNodes.lines()...)
	}
	out.section("Not known", e.Unknown...)
	if _, err := io.WriteString(w, out.String()); err != nil || e.Oldest == nil {
		return err
	}
	fmt.Fprintln(w)
	return e.Oldest.WriteText(w)
}

// WriteText prints the summary, and then the evidence.
func (e Explanation) WriteText(w io.Writer) error {
	var out page
	out.summary("Pod "+e.Namespace+"/"+e.Name, e.Summary)
	section := out.section

	var claims []string
	for _, claim := range e.Claims {
		claims = append(claims, claim.Name+" "+claim.State+".")
	}
	section("Claims", claims...)
	if e.FitsNow != nil {
		section("Nodes", e.FitsNow.String())
	}
	section("Pools", poolLines(e.Pools)...)
	if e.Plan != nil {
		section("Plan", e.Plan.lines()...)
	}
	section("Last choice", e.Chosen)
	if e.Guard != nil {
		section("Guard", e.Guard.Message)
	}
	section("Scheduler", e.Scheduler)
	section("Autoscaler", e.Autoscaler)
	section("Not known", e.Unknown...)
	_, err := io.WriteString(w, out.String())
	return err
}

func (f FitsNow) String() string {
	if f.Taken {
		return "It fits " + f.Node + ", but other pending pods need that room."
	}
	if f.Node != "" {
		return "It fits " + f.Node + "."
	}
	return fmt.Sprintf("It fits no usable node (%d tried).", f.Tried)
}

func (p Plan) lines() []string {
	var lines []string
	switch {
	case p.Node != "":
		lines = append(lines, "It goes on node "+p.Node+", once other pending pods are placed.")
	case p.Upcoming:
		lines = append(lines, "It goes on a node that pool "+p.Pool+" has on the way.")
	case p.Pool != "":
		lines = append(lines, "It goes on a new node of pool "+p.Pool+".")
	default:
		lines = append(lines, "It gets no node.")
	}
	for _, increase := range p.Increases {
		lines = append(lines, fmt.Sprintf("%s: %s for %s.", increase.Pool, phrase.Count(increase.Nodes, "new node"), phrase.List(increase.Workloads)))
	}
	if len(p.Increases) > 0 {
		lines = append(lines, fmt.Sprintf("The new nodes cost %s.", p.Price))
	}
	return append(lines, p.Why...)
}

// poolLines gives pools with the same answer one shared line.
func poolLines(pools []Pool) []string {
	var byAnswer phrase.Grouping[string]
	for _, pool := range pools {
		byAnswer.Add(pool.describeFit(), pool.Name)
	}
	var lines []string
	for answer, names := range byAnswer.All() {
		lines = append(lines, phrase.List(names)+": "+answer+".")
	}
	return lines
}

func (p Pool) describeFit() string {
	switch {
	case len(p.Rejections) > 0:
		return "no: " + strings.Join(p.Rejections, "; ")
	case !p.Fits:
		return "no: " + p.Obstacle
	}
	answer := "a new node would fit it"
	if p.Estimate {
		answer += ", by a template that no real node has confirmed"
	}
	if p.Upcoming > 0 {
		answer += "; " + phrase.Count(p.Upcoming, "node") + " on the way"
	}
	if len(p.Demand) > 0 {
		answer += "; " + strings.Join(p.Demand, "; ")
	}
	if p.Obstacle != "" {
		answer += "; but the pool cannot grow: " + p.Obstacle
	}
	return answer
}
