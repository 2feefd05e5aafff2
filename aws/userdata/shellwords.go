package userdata

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// environment is a shell's variables, as package expand wants them.
type environment struct{ *shell }

func (e environment) Get(name string) expand.Variable {
	v, set := e.vars[name]
	switch position, err := strconv.Atoi(name); {
	case set, name == "IFS":
	case name == "@", name == "*":
		v = expand.Variable{Set: true, Kind: expand.Indexed, List: e.args}
	case name == "#":
		v = stringVariable(strconv.Itoa(len(e.args)))
	case err == nil && position > 0:
		if position <= len(e.args) {
			v = stringVariable(e.args[position-1])
		}
	// An answer for "HOME USER" also keeps package expand from looking up this machine's users.
	case e.mayHaveUnknownVars, strings.HasPrefix(name, "HOME"), slices.Contains([]string{"?", "$", "!", "0", "RANDOM", "HOSTNAME", "UID", "EUID", "PWD"}, name):
		v = stringVariable(kubelet.Unknown)
	}
	text := v.Str + strings.Join(v.List, " ")
	if !e.spend(stepCost + len(text)) {
		return stringVariable(kubelet.Unknown)
	}
	e.readUnknown = e.readUnknown || kubelet.IsUnknown(text)
	return v
}

func (e environment) Set(name string, v expand.Variable) error {
	v.Exported = v.Exported || e.vars[name].Exported || e.exportAll
	e.vars[name] = v
	return nil
}

func (environment) Each(func(string, expand.Variable) bool) {}

func stringVariable(text string) expand.Variable {
	return expand.Variable{Set: true, Kind: expand.String, Str: text}
}

func (s *shell) set(name string, v expand.Variable) { _ = environment{s}.Set(name, v) }

func (s *shell) setString(name, text string) { s.set(name, stringVariable(text)) }

// expansion has no ReadDir, so a pattern never reaches this machine's files.
func (s *shell) expansion() *expand.Config {
	return &expand.Config{
		Env: environment{s},
		CmdSubst: func(w io.Writer, c *syntax.CmdSubst) error {
			text := s.output(c.Stmts...)
			s.readUnknown = s.readUnknown || kubelet.IsUnknown(text)
			_, err := io.WriteString(w, text)
			return err
		},
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return kubelet.Unknown, nil },
	}
}

// maskUnknownCalculations replaces each calculation on an unknown value, such as $((MEMORY / 2)) or
// ${ZONE%?}, with an unknown value. Package expand would otherwise calculate with the text of kubelet.Unknown.
func (s *shell) maskUnknownCalculations(parts []syntax.WordPart) []syntax.WordPart {
	parts = slices.Clone(parts)
	for i, part := range parts {
		switch p := part.(type) {
		case *syntax.DblQuoted:
			parts[i] = &syntax.DblQuoted{Parts: s.maskUnknownCalculations(p.Parts)}
			continue
		case *syntax.ParamExp:
			if !p.Length && p.Slice == nil && p.Repl == nil && p.Index == nil && (p.Exp == nil || p.Exp.Op <= syntax.AssignUnsetOrNull) || p.Index != nil && isAllElements(p.Index) && !p.Length {
				continue
			}
		case *syntax.ArithmExp:
		default:
			continue
		}
		s.readUnknown = false
		text, err := expand.Literal(s.expansion(), &syntax.Word{Parts: parts[i : i+1]})
		if err != nil || s.readUnknown || !s.spend(len(text)) {
			text = kubelet.Unknown
		}
		parts[i] = &syntax.Lit{Value: text}
	}
	return parts
}

func isAllElements(index syntax.ArithmExpr) bool {
	word, isWord := index.(*syntax.Word)
	return isWord && (word.Lit() == "@" || word.Lit() == "*")
}

func (s *shell) fields(words ...*syntax.Word) (fields []string) {
	for _, word := range words {
		for field, err := range expand.FieldsSeq(s.expansion(), &syntax.Word{Parts: s.maskUnknownCalculations(word.Parts)}) {
			if err != nil || !s.spend(stepCost+len(field)) {
				fields = append(fields, kubelet.Unknown)
				break
			}
			fields = append(fields, field)
		}
	}
	return fields
}

func (s *shell) literal(word *syntax.Word) string { return s.expandWith(expand.Literal, word) }

func (s *shell) expandWith(expander func(*expand.Config, *syntax.Word) (string, error), word *syntax.Word) string {
	if word == nil {
		return ""
	}
	text, err := expander(s.expansion(), &syntax.Word{Parts: s.maskUnknownCalculations(word.Parts)})
	if err != nil || !s.spend(len(text)) {
		return kubelet.Unknown
	}
	return text
}

func (s *shell) hereDocument(r *syntax.Redirect) string {
	var text string
	if delimiter := r.Word.Lit(); r.Hdoc != nil && (delimiter == "" || strings.Contains(delimiter, `\`)) {
		text = r.Hdoc.Lit() // A quoted delimiter turns expansion off.
		s.spend(len(text))
	} else {
		text = s.expandWith(expand.Document, r.Hdoc)
	}
	if r.Op != syntax.DashHdoc {
		return text
	}
	var unindented strings.Builder
	for line := range strings.Lines(text) {
		unindented.WriteString(strings.TrimLeft(line, "\t"))
	}
	return unindented.String()
}

func (s *shell) assign(a *syntax.Assign) {
	if a.Name == nil || a.Naked {
		return
	}
	var old expand.Variable
	if a.Append {
		old = environment{s}.Get(a.Name.Value)
	}
	switch {
	case a.Index != nil:
		s.setString(a.Name.Value, kubelet.Unknown)
	case a.Array != nil:
		list := slices.Clone(old.List)
		for _, element := range a.Array.Elems {
			if element.Value != nil {
				list = append(list, s.fields(element.Value)...)
			}
		}
		s.set(a.Name.Value, expand.Variable{Set: true, Kind: expand.Indexed, List: list})
	default:
		s.setString(a.Name.Value, old.String()+s.literal(a.Value))
	}
}

// declare simulates export, local and the like. A local variable outlives its function here.
func (s *shell) declare(c *syntax.DeclClause) {
	exports := c.Variant.Value == "export"
	for _, a := range c.Args {
		if a.Name == nil {
			word := s.literal(a.Value)
			exports, s.mayHaveUnknownVars = exports || word == "-x", s.mayHaveUnknownVars || kubelet.IsUnknown(word)
			continue
		}
		if s.assign(a); exports {
			s.export(a.Name.Value)
		}
	}
}

func (s *shell) export(name string) {
	v := s.vars[name]
	v.Exported = true
	s.set(name, v)
}

// forgetAssigned makes unknown the variables that an arithmetic command changes.
func (s *shell) forgetAssigned(command syntax.Node) {
	syntax.Walk(command, func(node syntax.Node) bool {
		var target syntax.ArithmExpr
		if binary, is := node.(*syntax.BinaryArithm); is && slices.Contains([]syntax.BinAritOperator{syntax.Assgn, syntax.AddAssgn, syntax.SubAssgn, syntax.MulAssgn, syntax.QuoAssgn}, binary.Op) {
			target = binary.X
		} else if unary, is := node.(*syntax.UnaryArithm); is {
			target = unary.X
		}
		if word, isName := target.(*syntax.Word); isName {
			s.setString(word.Lit(), kubelet.Unknown)
		}
		return s.spend(1)
	})
}
