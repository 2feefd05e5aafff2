package config

import (
	"strings"
	"testing"
)

func TestParseTaint(t *testing.T) {
	for text, want := range map[string]string{
		"spot=true:NoSchedule":            "spot=true:NoSchedule",
		"spot:NoExecute":                  "spot:NoExecute",
		"spot=:noschedule":                "spot:NoSchedule",
		"a.io/b = c : PREFER_NO_SCHEDULE": "a.io/b=c:PreferNoSchedule",
		"spot=true:NoSchedule\r\n":        "spot=true:NoSchedule",
	} {
		if got, err := ParseTaint(text); err != nil || got.ToString() != want {
			t.Errorf("ParseTaint(%q) = %q, %v; want %q", text, got.ToString(), err, want)
		}
	}
	for text, want := range map[string]string{
		"":                     "has no effect",
		"spot=true":            "write KEY=VALUE:NoSchedule",
		"spot=true:":           "the effect must be",
		"spot=true:Never":      "the effect must be",
		"=true:NoSchedule":     "non-empty",
		"spot=a b:NoSchedule":  "alphanumeric",
		"a/b/c=d:NoSchedule":   "alphanumeric",
		"spot=a:b:NoSchedule":  "the effect must be",
		"spot=a\nb:NoSchedule": `"spot=a\nb:NoSchedule"`,
	} {
		if _, err := ParseTaint(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseTaint(%q): %v, want %q", text, err, want)
		}
	}
}

func FuzzParseTaint(f *testing.F) {
	f.Add("spot=true:NoSchedule")
	f.Add(" a.io/b : no_execute")
	f.Fuzz(func(t *testing.T, text string) {
		taint, err := ParseTaint(text)
		if err != nil {
			return
		}
		if again, err := ParseTaint(taint.ToString()); err != nil || again != taint {
			t.Errorf("%q gives %v, which reads back as %v, %v", text, taint, again, err)
		}
	})
}
