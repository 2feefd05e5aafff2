version: "2"

run:
  timeout: 30m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports run one way. Each rule lists all of nodeweir that a part may use.
    depguard:
      rules:
        cloud:
          files: ["**/provider/cloud/*.go", "!$test"]
          deny: [&nodeweir {pkg: github.com/nodeweir/nodeweir, desc: imports run one way}, &client {pkg: k8s.io/client-go, desc: a cloud knows nothing of the cluster}]
        clouds:
          list-mode: lax
          files: ["**/aws/*.go", "**/gce/*.go", "**/provider/pool/*.go", "!$test"]
          deny: [*nodeweir, *client]
          allow:
            - github.com/nodeweir/nodeweir/internal/config
            - github.com/nodeweir/nodeweir/provider/cloud
        cluster:
          list-mode: lax
          files: ["**/internal/cluster/*.go", "**/internal/scheduling/*.go", "!$test"]
          deny: [*nodeweir]
          allow:
            - github.com/nodeweir/nodeweir/internal/cluster
        template-and-policy:
          list-mode: lax
          files: ["**/provider/lifecycle/*.go", "**/provider/template/*.go", "**/provider/policy/*.go", "!$test"]
          deny: [*nodeweir]
          allow:
            - github.com/nodeweir/nodeweir/internal/cluster
            - github.com/nodeweir/nodeweir/internal/config
            - github.com/nodeweir/nodeweir/provider/cloud
            - github.com/nodeweir/nodeweir/provider/lifecycle
            - github.com/nodeweir/nodeweir/provider/pool
        guard-and-rotation:
          list-mode: lax
          files: ["**/expander/guard/*.go", "**/provider/disruption/*.go", "!$test"]
          deny: [*nodeweir]
          allow:
            - github.com/nodeweir/nodeweir/internal/cluster
            - github.com/nodeweir/nodeweir/internal/config
            - github.com/nodeweir/nodeweir/internal/scheduling
            - github.com/nodeweir/nodeweir/provider/
        expander:
          list-mode: lax
          files: ["**/expander/*.go", "!$test"]
          deny: [*nodeweir]
          allow:
            - github.com/nodeweir/nodeweir/expander/guard
            - github.com/nodeweir/nodeweir/internal/wire
        provider:
          list-mode: lax
          files: ["**/provider/*.go", "!**/e2e/**", "!$test"]
          deny: [*nodeweir]
          allow:
            - github.com/nodeweir/nodeweir/internal/cluster
            - github.com/nodeweir/nodeweir/internal/wire
            - github.com/nodeweir/nodeweir/provider/cloud
            - github.com/nodeweir/nodeweir/provider/lifecycle
            - github.com/nodeweir/nodeweir/provider/pool
  exclusions:
    generated: strict
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nodeweir/nodeweir]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
