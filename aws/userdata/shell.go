package userdata

import (
	"maps"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// maxDepth bounds the nesting of statements, functions and scripts together.
const maxDepth = 64

// shell walks a script's syntax tree and keeps track of its variables. It starts no process,
// and its only files are those of the boot.
type shell struct {
	*boot
	vars      map[string]expand.Variable
	functions map[string]*syntax.Stmt
	args      []string
	directory string
	exportAll bool
	// mayHaveUnknownVars reports that text which is not in the user data may have set variables.
	mayHaveUnknownVars bool
	// readUnknown is set when an expansion reads a variable whose value is unknown.
	readUnknown bool

	stdin       string
	stdout      *strings.Builder
	pendingJump jump
	// lastStatus is that of the last statement.
	lastStatus status
}

// status is a command's exit status.
type status int

const (
	succeeded status = iota
	failed
	undecided
)

func statusOf(success bool) status {
	if success {
		return succeeded
	}
	return failed
}

// jump is a continue, break, return or exit that is in progress. A higher value jumps further out.
type jump int

const (
	noJump jump = iota
	jumpContinue
	jumpBreak
	jumpReturn
	jumpExit
)

func (b *boot) runScript(text string) {
	s := &shell{boot: b, vars: map[string]expand.Variable{}, functions: map[string]*syntax.Stmt{}, directory: "/", stdout: &strings.Builder{}}
	s.source(text)
}

// subshell returns a copy whose changes do not reach s.
func (s *shell) subshell() *shell {
	s.spend(10 * (len(s.vars) + len(s.functions)))
	sub := *s
	sub.vars, sub.functions = maps.Clone(s.vars), maps.Clone(s.functions)
	return &sub
}

// runChild simulates a script as a new process, which inherits only the exported variables.
func (s *shell) runChild(text string, args []string) {
	child := s.subshell()
	maps.DeleteFunc(child.vars, func(_ string, v expand.Variable) bool { return !v.Exported })
	child.args, child.functions, child.exportAll = args, map[string]*syntax.Stmt{}, false
	child.source(text)
}

// source simulates a script in this shell.
func (s *shell) source(text string) {
	if strings.Trim(text, kubelet.Unknown+" \n") == "" && kubelet.IsUnknown(text) {
		s.ranUnknownScript, s.mayHaveUnknownVars = true, true
		return
	}
	script := s.parse(text)
	if script == nil {
		s.unmodelled, s.ranUnknownScript = append(s.unmodelled, text), true
		return
	}
	s.statements(script.Stmts)
	if s.pendingJump == jumpReturn {
		s.pendingJump = noJump
	}
}

// parse returns nil for a script that is invalid, or in another language.
func (s *shell) parse(text string) *syntax.File {
	first, _, _ := strings.Cut(text, "\n")
	hasShebang := strings.HasPrefix(first, "#!")
	if script, parsed := s.scripts[text]; parsed || hasShebang && !strings.Contains(first, "sh") || !s.spend(10*len(text)) {
		return script
	}
	script, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		// Without a shebang, it may be the format of an image that nodeweir does not know.
		script, s.incomplete = nil, s.incomplete || hasShebang
	}
	s.scripts[text] = script
	return script
}

func (s *shell) statements(list []*syntax.Stmt) (last status) {
	for _, statement := range list {
		if s.pendingJump == noJump {
			last = s.statement(statement)
		}
	}
	return last
}

func (s *shell) statement(statement *syntax.Stmt) status {
	if s.depth++; s.depth > maxDepth {
		s.overLimit, s.incomplete = true, true
	}
	defer func() { s.depth-- }()
	if statement == nil || !s.spend(stepCost) {
		return undecided
	}
	finish := s.redirect(statement.Redirs)
	result := s.command(statement.Cmd)
	finish()
	if statement.Negated {
		result = result.negated()
	}
	s.lastStatus = result
	return result
}

// isTrue reports whether a condition succeeded. An undecided one becomes a choice.
func (s *shell) isTrue(result status, condition syntax.Node) bool {
	return result == succeeded || result == undecided && s.maybe(condition)
}

func (s *shell) command(command syntax.Command) status {
	switch c := command.(type) {
	case *syntax.CallExpr:
		return s.call(c)
	case *syntax.DeclClause:
		s.declare(c)
	case *syntax.FuncDecl:
		if c.Name != nil {
			s.functions[c.Name.Value] = c.Body
		}
	case *syntax.Block:
		return s.statements(c.Stmts)
	case *syntax.Subshell:
		return s.subshell().statements(c.Stmts)
	case *syntax.TimeClause:
		return s.statement(c.Stmt)
	case *syntax.BinaryCmd:
		return s.binary(c)
	case *syntax.IfClause:
		for ; c != nil; c = c.Else {
			if s.isTrue(s.statements(c.Cond), c) {
				return s.statements(c.Then)
			}
		}
	case *syntax.WhileClause:
		// Such a loop nearly always retries or waits, so one pass shows what it does.
		if result := s.statements(c.Cond); result == undecided && s.maybe(c) || result == statusOf(!c.Until) {
			s.iterate(c.Do)
		}
	case *syntax.ForClause:
		s.forLoop(c)
	case *syntax.CaseClause:
		s.caseClause(c)
	case *syntax.TestClause:
		return s.test(c.X)
	case *syntax.ArithmCmd, *syntax.LetClause:
		s.forgetAssigned(c)
		return undecided
	}
	return succeeded
}

func (s *shell) binary(c *syntax.BinaryCmd) status {
	if c.Op == syntax.AndStmt || c.Op == syntax.OrStmt {
		first := s.isTrue(s.statement(c.X), c)
		if first == (c.Op == syntax.AndStmt) && s.pendingJump == noJump {
			return s.statement(c.Y)
		}
		return statusOf(first)
	}
	reader := s.subshell()
	reader.stdin = s.output(c.X)
	return reader.statement(c.Y)
}

// output returns what statements would print.
func (s *shell) output(statements ...*syntax.Stmt) string {
	sub := s.subshell()
	sub.stdout = &strings.Builder{}
	sub.statements(statements)
	return sub.stdout.String()
}

func (s *shell) print(text string) {
	if s.spend(len(text)) {
		s.stdout.WriteString(text)
	}
}

// iterate simulates a loop's body once, and reports whether the loop goes on.
func (s *shell) iterate(body []*syntax.Stmt) bool {
	s.statements(body)
	goesOn := s.pendingJump <= jumpContinue
	if s.pendingJump <= jumpBreak {
		s.pendingJump = noJump
	}
	return goesOn && s.spend(stepCost)
}

func (s *shell) forLoop(c *syntax.ForClause) {
	// Longer loops count retries, and their variable does not matter.
	const maxItems = 16
	loop, overWords := c.Loop.(*syntax.WordIter)
	if !overWords {
		s.forgetAssigned(c.Loop)
		s.iterate(c.Do)
		return
	}
	items := s.args
	if loop.InPos.IsValid() {
		items = s.fields(loop.Items...)
	}
	if len(items) > maxItems {
		items = []string{kubelet.Unknown}
	}
	for _, item := range items {
		if s.setString(loop.Name.Value, item); !s.iterate(c.Do) {
			return
		}
	}
}

func (s *shell) caseClause(c *syntax.CaseClause) {
	subject := s.literal(c.Word)
	for _, item := range c.Items {
		if slices.ContainsFunc(item.Patterns, func(pattern *syntax.Word) bool { return s.isTrue(match(subject, s.literal(pattern)), item) }) {
			s.statements(item.Stmts)
			return
		}
	}
}

// redirect applies a statement's redirections. The caller runs finish after the statement.
func (s *shell) redirect(redirections []*syntax.Redirect) (finish func()) {
	stdin, stdout := s.stdin, s.stdout
	var target string
	var appending bool
	for _, r := range redirections {
		switch r.Op {
		case syntax.Hdoc, syntax.DashHdoc:
			s.stdin = s.hereDocument(r)
		case syntax.WordHdoc:
			s.stdin = s.literal(r.Word) + "\n"
		case syntax.RdrIn:
			s.stdin = s.read(s.literal(r.Word))
		case syntax.RdrOut, syntax.AppOut, syntax.RdrClob, syntax.RdrAll, syntax.AppAll:
			if r.N == nil || r.N.Value == "1" {
				target, appending, s.stdout = s.literal(r.Word), r.Op == syntax.AppOut || r.Op == syntax.AppAll, &strings.Builder{}
			}
		default:
		}
	}
	return func() {
		if target != "" {
			s.write(s.path(target), s.stdout.String(), appending)
		}
		s.stdin, s.stdout = stdin, stdout
	}
}

func (s *shell) path(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	s.spend(len(s.directory))
	return path.Join(s.directory, name)
}

// read returns a file's content, which is unknown unless the user data wrote it.
func (s *shell) read(name string) string {
	if f, exists := s.files[s.path(name)]; exists && s.spend(len(f.content)) {
		return f.content
	}
	return kubelet.Unknown
}
