package explain

import (
	"fmt"
	"io"
	"strings"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

// WriteText prints the summary, and then the evidence.
func (e Explanation) WriteText(w io.Writer) error {
	var out strings.Builder
	fmt.Fprintf(&out, "Pod %s/%s: %s\n", e.Namespace, e.Name, phrase.Printable(e.Summary))
	section := func(title string, lines ...string) {
		if len(lines) == 0 || lines[0] == "" {
			return
		}
		fmt.Fprintf(&out, "\n%s\n", title)
		for _, line := range lines {
			fmt.Fprintf(&out, "  %s\n", phrase.Printable(line))
		}
	}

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
	for _, order := range p.Orders {
		lines = append(lines, fmt.Sprintf("%s: %s for %s.", order.Pool, phrase.Count(order.Nodes, "new node"), phrase.List(order.Workloads)))
	}
	if len(p.Orders) > 0 {
		lines = append(lines, fmt.Sprintf("The new nodes cost %s.", p.Price))
	}
	return append(lines, p.Why...)
}

// poolLines gives pools with the same answer one shared line.
func poolLines(pools []Pool) []string {
	var byAnswer phrase.Grouping[string]
	for _, pool := range pools {
		byAnswer.Add(pool.answer(), pool.Name)
	}
	var lines []string
	for answer, names := range byAnswer.All() {
		lines = append(lines, phrase.List(names)+": "+answer+".")
	}
	return lines
}

func (p Pool) answer() string {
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
	if p.Obstacle != "" {
		answer += "; but the pool cannot grow: " + p.Obstacle
	}
	return answer
}
