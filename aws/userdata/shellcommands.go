package userdata

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

func (s *shell) call(c *syntax.CallExpr) status {
	args := s.fields(c.Args...)
	if len(args) > 0 && len(c.Assigns) > 0 {
		s = s.subshell()
	}
	for _, a := range c.Assigns {
		if s.assign(a); len(args) > 0 {
			s.export(a.Name.Value)
		}
	}
	if len(args) == 0 {
		// An assignment has the status of the command that gave its value.
		if len(c.Assigns) > 0 && kubelet.IsUnknown(s.vars[c.Assigns[0].Name.Value].Str) {
			return undecided
		}
		return succeeded
	}
	return s.run(args)
}

// run simulates a simple command.
func (s *shell) run(args []string) status {
	if body, defined := s.functions[args[0]]; defined {
		return s.callFunction(body, args[1:])
	}
	if slices.Contains(wrappers, path.Base(args[0])) {
		s = s.subshell()
		if args = s.unwrap(args); len(args) == 0 {
			return succeeded
		}
	}
	if result, isBuiltin := s.builtin(args[0], args[1:]); isBuiltin {
		return result
	}
	if s.textCommand(path.Base(args[0]), args[1:]) || s.nodeCommand(path.Base(args[0]), args[1:]) {
		return succeeded
	}
	s.runProgram(args)
	return undecided
}

func (s *shell) callFunction(body *syntax.Stmt, args []string) status {
	callerArgs := s.args
	s.args = args
	result := s.statement(body)
	if s.args = callerArgs; s.pendingJump == jumpReturn {
		s.pendingJump = noJump
	}
	return result
}

// wrappers are commands that run their arguments.
var wrappers = []string{"sudo", "env", "exec", "nohup", "timeout", "cloud-init-per"}

func (s *shell) unwrap(args []string) []string {
	for len(args) > 0 {
		switch name, value, assigns := strings.Cut(args[0], "="); {
		case args[0] == "timeout":
			args = args[min(2, len(args)):]
		case args[0] == "cloud-init-per":
			args = args[min(3, len(args)):]
		case slices.Contains(wrappers, path.Base(args[0])), strings.HasPrefix(args[0], "-"):
			args = args[1:]
		case assigns:
			s.setString(name, value)
			s.export(name)
			args = args[1:]
		default:
			return args
		}
	}
	return nil
}

// builtin simulates the commands that act on the shell itself.
func (s *shell) builtin(name string, args []string) (result status, isBuiltin bool) {
	switch name {
	case "true", ":":
	case "false":
		return failed, true
	case "test":
		return s.testArgs(args...), true
	case "[":
		return s.testArgs(args[:max(0, len(args)-1)]...), true
	case "continue":
		s.pendingJump = jumpContinue
	case "break":
		s.pendingJump = jumpBreak
	case "return":
		s.pendingJump = jumpReturn
		if len(args) == 0 {
			return s.lastStatus, true
		}
		return match(args[0], "0"), true
	case "exit":
		s.pendingJump, s.exitedWithError = jumpExit, s.exitedWithError || len(args) > 0 && args[0] != "0"
	case "shift":
		count, _ := kubelet.ParseCount(strings.Join(args, ""))
		s.args = s.args[min(max(int(count), 1), len(s.args)):]
	case "cd":
		s.directory = s.path(strings.Join(args, ""))
	case "set":
		s.setOptions(args)
	case "unset":
		for _, variable := range args {
			s.vars[variable] = expand.Variable{}
		}
	case "read", "mapfile", "readarray":
		for _, variable := range args {
			s.setString(variable, kubelet.Unknown)
		}
		if s.spend(len(s.stdin)) {
			s.unmodelled = append(s.unmodelled, s.stdin)
		}
		return undecided, true
	case "eval":
		s.source(strings.Join(args, " "))
	case "source", ".":
		s.source(s.readScript(strings.Join(args[:min(1, len(args))], "")))
	default:
		return undecided, false
	}
	return succeeded, true
}

func (s *shell) readScript(name string) string {
	if content, exists := s.readAsModelled(s.path(name)); exists && s.spend(len(content)) {
		return content
	}
	return kubelet.Unknown
}

// setOptions simulates the command set: its option allexport, and its assignment of positional parameters.
func (s *shell) setOptions(args []string) {
	for len(args) > 0 {
		word, on := args[0], strings.HasPrefix(args[0], "-")
		switch {
		case word == "--":
			s.args = args[1:]
			return
		case !on && !strings.HasPrefix(word, "+"):
			s.args = args
			return
		case strings.Contains(word, "a"):
			s.exportAll = on
		}
		// The option o takes the next word as the name of an option.
		if args = args[1:]; strings.Contains(word, "o") && len(args) > 0 {
			if args[0] == "allexport" {
				s.exportAll = on
			}
			args = args[1:]
		}
	}
}

// textCommand simulates the commands with which scripts write files, and reports whether this is one.
func (s *shell) textCommand(name string, args []string) bool {
	options, operands := splitOptions(args)
	switch {
	case name == "echo":
		s.echo(args)
	case name == "printf" && len(args) > 0 && args[0] != "-v":
		s.printf(args[0], args[1:])
	case name == "cat" && len(operands) == 0:
		s.print(s.stdin)
	case name == "cat":
		for _, operand := range operands {
			s.print(s.read(operand))
		}
	case name == "tee":
		for _, operand := range operands {
			s.write(s.path(operand), s.stdin, slices.Contains(options, "-a") || slices.Contains(options, "--append"))
		}
		s.print(s.stdin)
	case (name == "cp" || name == "mv") && len(operands) == 2 && s.files[s.path(operands[0])] != nil:
		s.write(s.path(operands[1]), s.readScript(operands[0]), false)
	case name == "base64" && len(operands) == 0 && len(options) > 0 && s.spend(len(s.stdin)):
		decoded, valid := fromBase64(s.stdin)
		if !valid {
			return false
		}
		s.print(decoded)
	case (name == "gzip" || name == "gunzip" || name == "zcat") && isGzip(s.stdin):
		text, _ := s.workBudget.gunzip(s.stdin)
		s.print(text)
	default:
		return false
	}
	return true
}

func (s *shell) echo(args []string) {
	end, escapes := "\n", false
	for ; len(args) > 0 && slices.Contains([]string{"-n", "-e", "-ne", "-en"}, args[0]); args = args[1:] {
		if escapes = escapes || strings.Contains(args[0], "e"); strings.Contains(args[0], "n") {
			end = ""
		}
	}
	if text := strings.Join(args, " ") + end; escapes {
		s.printf("%b", []string{text})
	} else {
		s.print(text)
	}
}

func (s *shell) printf(format string, args []string) {
	for s.spend(stepCost) {
		text, used, err := expand.Format(nil, format, args)
		// %d would turn an unknown value into 0.
		if err != nil || slices.ContainsFunc(args[:used], kubelet.IsUnknown) && strings.Contains(format, "%d") {
			text = kubelet.Unknown
		}
		s.print(text)
		if args = args[used:]; used == 0 || len(args) == 0 {
			return
		}
	}
}

func splitOptions(args []string) (options, operands []string) {
	for _, arg := range args {
		if strings.HasPrefix(arg, "-") {
			options = append(options, arg)
		} else {
			operands = append(operands, arg)
		}
	}
	return options, operands
}

// nodeCommand simulates the commands that set up a node, and reports whether this is one.
func (s *shell) nodeCommand(name string, args []string) bool {
	switch name {
	case "nodeadm":
		s.nodeadm(args)
	case "sysctl":
		s.sysctl(args)
	case "mount", "ln":
		s.mount(args)
		return false
	case "setup-local-disks":
		if !slices.Contains(args, "--no-bind-kubelet") && !slices.Contains(args, "--no-bind-mounts") {
			for _, arg := range args {
				s.setUpLocalDisks(arg)
			}
		}
	default:
		return false
	}
	return true
}

// runProgram simulates a script, or notes a command whose effect is not modelled.
func (s *shell) runProgram(args []string) {
	if slices.Contains([]string{"sh", "bash", "dash"}, path.Base(args[0])) {
		first := 1 + slices.IndexFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") && arg != "pipefail" })
		switch {
		case first == 0 || args[first-1] == "-" || args[first-1] == "--" || args[first-1] == "-s":
			s.unmodelled = append(s.unmodelled, strings.Join(args, " "))
			s.runChild(s.stdin, nil)
			return
		case first > 1 && strings.HasSuffix(args[first-1], "c"):
			s.runChild(args[first], args[min(first+2, len(args)):])
			return
		}
		args = append([]string{s.path(args[first])}, args[first+1:]...)
	}

	switch name := s.path(args[0]); {
	case name == "/etc/eks/bootstrap.sh":
		s.bootstrap(args[1:])
	case s.files[name] != nil && strings.Contains(args[0], "/"):
		s.runChild(s.readScript(name), args[1:])
	default:
		s.ranUnknownScript = s.ranUnknownScript || strings.HasSuffix(name, ".sh") || strings.HasPrefix(args[0], "./")
		for _, arg := range args {
			if f, exists := s.files[s.path(arg)]; exists {
				f.passedToCommand = true
			}
		}
		if s.spend(len(s.stdin)) && !slices.Contains(readOnly, path.Base(name)) {
			s.unmodelled = append(s.unmodelled, strings.Join(args, " "), s.stdin)
		}
		s.print(kubelet.Unknown)
	}
}

// readOnly are commands that may mention a setting, but cannot change it.
var readOnly = []string{"grep", "logger", "max-pods-calculator.sh"}
