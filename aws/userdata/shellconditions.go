package userdata

import (
	"path"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// test evaluates the inside of [[ ]].
func (s *shell) test(expression syntax.TestExpr) status {
	if !s.spend(stepCost) {
		return undecided
	}
	switch e := expression.(type) {
	case *syntax.Word:
		return s.testArgs(s.literal(e))
	case *syntax.ParenTest:
		return s.test(e.X)
	case *syntax.UnaryTest:
		if word, isWord := e.X.(*syntax.Word); isWord {
			return s.testArgs(e.Op.String(), s.literal(word))
		}
		return s.test(e.X).negated()
	case *syntax.BinaryTest:
		if e.Op == syntax.AndTest || e.Op == syntax.OrTest {
			if first := s.isTrue(s.test(e.X), e); first != (e.Op == syntax.AndTest) {
				return statusOf(first)
			}
			return s.test(e.Y)
		}
		x, _ := e.X.(*syntax.Word)
		y, _ := e.Y.(*syntax.Word)
		return s.testArgs(s.literal(x), e.Op.String(), s.literal(y))
	}
	return undecided
}

// testArgs evaluates the arguments of the test command, where they compare known values.
func (s *shell) testArgs(args ...string) status {
	switch {
	case len(args) == 0:
		return failed
	case len(args) == 1:
		return match(args[0], "").negated()
	case len(args) <= 4 && args[0] == "!":
		return s.testArgs(args[1:]...).negated()
	case len(args) == 2 && args[0] == "-z":
		return match(args[1], "")
	case len(args) == 2 && args[0] == "-n":
		return match(args[1], "").negated()
	case len(args) == 2 && (args[0] == "-f" || args[0] == "-e") && s.files[s.path(args[1])] != nil:
		return succeeded
	case len(args) == 3:
		return compare(args[0], args[1], args[2])
	}
	return undecided
}

func compare(x, operator, y string) status {
	switch operator {
	case "=", "==":
		return match(x, y)
	case "!=":
		return match(x, y).negated()
	}
	a, errA := strconv.Atoi(x)
	b, errB := strconv.Atoi(y)
	result, known := map[string]bool{"-eq": a == b, "-ne": a != b, "-lt": a < b, "-le": a <= b, "-gt": a > b, "-ge": a >= b}[operator]
	if errA != nil || errB != nil || !known {
		return undecided
	}
	return statusOf(result)
}

// match compares a text with a shell pattern.
func match(text, pattern string) status {
	const maxPattern = 200
	switch {
	case pattern == "*":
		return succeeded
	case pattern == "" && strings.Trim(text, kubelet.Unknown) != "":
		return failed
	case kubelet.IsUnknown(text + pattern), len(pattern) > maxPattern:
		return undecided
	}
	// To path.Match, but not to the shell, a slash is special.
	matched, err := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(text, "/", "\x00"))
	if err != nil {
		return undecided
	}
	return statusOf(matched)
}

func (st status) negated() status {
	if st == undecided {
		return st
	}
	return statusOf(st == failed)
}
