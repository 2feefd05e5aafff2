package awssim

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

var nodegroupPath = regexp.MustCompile(`^/clusters/([^/]+)/node-groups/([^/]+)$`)

// query is a request's parameters, and what a fault does to it.
type query struct {
	url.Values
	effect sim.Effect
}

func parseQuery(r *http.Request) query {
	if path := nodegroupPath.FindStringSubmatch(r.URL.Path); path != nil {
		return query{Values: url.Values{"Action": {"DescribeNodegroup"}, "Cluster": {path[1]}, "Nodegroup": {path[2]}}}
	}
	if action, isPricing := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "AWSPriceListService."); isPricing {
		body, _ := io.ReadAll(r.Body) // What is cut short cannot be decoded.
		return query{Values: url.Values{"Action": {action}, "Body": {string(body)}}}
	}
	_ = r.ParseForm() // What cannot be parsed has no action.
	return query{Values: r.Form}
}

// list returns PREFIX.1, PREFIX.2 and so on.
func (q query) list(prefix string) []string {
	var items []string
	for i := 1; q.Has(prefix + "." + strconv.Itoa(i)); i++ {
		items = append(items, q.Get(prefix+"."+strconv.Itoa(i)))
	}
	return items
}

func (q query) number(name string, otherwise int) int {
	if number, err := strconv.Atoi(q.Get(name)); err == nil {
		return number
	}
	return otherwise
}

type filter struct {
	name   string
	values []string
}

func (q query) filters(prefix, valuesName string) []filter {
	var filters []filter
	for i := 1; q.Has(fmt.Sprintf("%s.%d.Name", prefix, i)); i++ {
		at := fmt.Sprintf("%s.%d.", prefix, i)
		filters = append(filters, filter{q.Get(at + "Name"), q.list(at + valuesName)})
	}
	return filters
}

// paging is an operation's rule for pages.
type paging struct {
	parameter       string
	usual, greatest int
}

func page[T any](c *Cloud, q query, rule paging, items []T) (onPage []T, nextToken *string, apiErr *apiError) {
	size := q.number(rule.parameter, rule.usual)
	if size < 1 || size > rule.greatest {
		return nil, nil, badRequest("ValidationError", "%s must be from 1 to %d", rule.parameter, rule.greatest)
	}
	c.mu.Lock()
	if c.pageSize > 0 {
		size = min(size, c.pageSize)
	}
	c.mu.Unlock()

	start := min(max(0, q.number("NextToken", 0)), len(items))
	if start+size >= len(items) {
		return items[start:], nil, nil
	}
	return items[start : start+size], aws.String(strconv.Itoa(start + size)), nil
}
