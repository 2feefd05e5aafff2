package contract

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
)

func TestAWSContract(t *testing.T) {
	runContract(t, func(t *testing.T) subject {
		account := awssim.New()
		t.Cleanup(account.Close)
		setAWSEnv(t, account.Env())
		c, err := aws.New(t.Context(), *account.Config().AWS, slog.New(slog.DiscardHandler))
		noError(t, err)
		return subject{Cloud: c, addGroup: account.AddGroup, sim: account}
	})
}

func setAWSEnv(t *testing.T, env []string) {
	t.Helper()
	for _, setting := range env {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}
