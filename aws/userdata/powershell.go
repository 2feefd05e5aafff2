package userdata

import (
	"regexp"
	"strings"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// Go has no parser for PowerShell. Only two of its forms matter here: the assignment of a
// string, and the argument of Start-EKSBootstrap.ps1.
const powerShellValue = `('[^']*'|"(?:` + "`" + `.|[^"])*"|[^\s;]+)`

var (
	powerShellComment   = regexp.MustCompile(`(?s:<#.*?#>)|(?m:^[ \t]*#.*$)`)
	powerShellStatement = regexp.MustCompile(`(?i)\$(\w+)[ \t]*(\+?)=[ \t]*` + powerShellValue + `|-KubeletExtraArgs[ \t:]+` + powerShellValue)
	powerShellVariable  = regexp.MustCompile(`\$\([^)]*\)|\$\{?[\w:]+\}?`)
)

func isPowerShell(text string) bool {
	lower := strings.ToLower(text)
	return strings.Contains(lower, "<powershell>") || strings.Contains(lower, "start-eksbootstrap")
}

func (b *boot) applyPowerShell(text string) {
	b.family = Windows
	text = strings.ReplaceAll(powerShellComment.ReplaceAllString(text, ""), "`\n", " ")
	vars, found := map[string]string{}, false
	for _, match := range powerShellStatement.FindAllStringSubmatch(text, -1) {
		name, appends, value, argument := strings.ToLower(match[1]), match[2] != "", match[3], match[4]
		switch {
		case name == "":
			found = true
			b.addKubeletArgs(b.expandPowerShell(argument, vars))
		case appends && b.spend(len(vars[name])):
			vars[name] += b.expandPowerShell(value, vars)
		default:
			vars[name] = b.expandPowerShell(value, vars)
		}
	}
	if !found {
		b.unmodelled = append(b.unmodelled, text)
	}
}

func (b *boot) expandPowerShell(value string, vars map[string]string) string {
	switch {
	case strings.HasPrefix(value, "'"):
		return strings.Trim(value, "'")
	case !strings.ContainsAny(value[:1], `"$-0123456789`):
		return kubelet.Unknown // It is a command or an expression.
	}
	return powerShellVariable.ReplaceAllStringFunc(strings.ReplaceAll(strings.Trim(value, `"`), "`", ""), func(reference string) string {
		if known, set := vars[strings.ToLower(strings.Trim(reference, "${}()"))]; set && b.spend(len(known)) {
			return known
		}
		return kubelet.Unknown
	})
}
