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
    # Imports run one way, through the layers of docs/architecture.md. Each rule lists all of
    # nodeweir that a layer may use, and every file of the product falls under one.
    depguard:
      rules:
        foundations:
          list-mode: lax
          files: ["${config-path}/internal/**", "!${config-path}/internal/app/**", "!$test"]
          deny:
            - &nodeweir {pkg: github.com/nodeweir/nodeweir, desc: imports run one way}
            - &app {pkg: github.com/nodeweir/nodeweir/internal/app, desc: only cmd uses the application}
          allow: [&foundations github.com/nodeweir/nodeweir/internal]
        status:
          list-mode: lax
          files: ["${config-path}/internal/status/**", "${config-path}/internal/condition/**", "!$test"]
          deny: [*nodeweir, &client {pkg: k8s.io/client-go, desc: this package knows nothing of the cluster}]
          allow: [github.com/nodeweir/nodeweir/internal/condition]
        # Any top-level folder that has no rule of its own is taken for a cloud.
        clouds:
          list-mode: lax
          files: ["${config-path}/**", "!${config-path}/{cmd,deploy,e2e,expander,internal,provider}/**", "!$test"]
          deny: [*nodeweir, *app, *client]
          allow: [*foundations, &cloud github.com/nodeweir/nodeweir/provider/cloud, github.com/nodeweir/nodeweir/aws/userdata]
        cloud-interface-and-pools:
          list-mode: lax
          files: ["${config-path}/provider/{cloud,pool}/**", "!$test"]
          deny: [*nodeweir, *app, *client]
          allow: [*foundations, *cloud]
        provider:
          list-mode: lax
          files: ["${config-path}/provider/**", "!$test"]
          deny: [*nodeweir, *app]
          allow: [*foundations, &providerParts github.com/nodeweir/nodeweir/provider/]
        expander:
          list-mode: lax
          files: ["${config-path}/expander/**", "!$test"]
          deny: [*nodeweir, *app]
          allow: [*foundations, *providerParts, github.com/nodeweir/nodeweir/expander/guard]
        application:
          list-mode: lax
          files: ["${config-path}/internal/app/**", "!${config-path}/internal/app/clouds/**", "!$test"]
          deny: [*nodeweir]
          allow: [*foundations, github.com/nodeweir/nodeweir/provider, github.com/nodeweir/nodeweir/expander]
        list-of-clouds:
          list-mode: lax
          files: ["${config-path}/internal/app/clouds/**", "!$test"]
          deny: [*app, {pkg: github.com/nodeweir/nodeweir/expander, desc: imports run one way}]
        command:
          list-mode: lax
          files: ["${config-path}/cmd/**", "!$test"]
          deny: [*nodeweir]
          allow: [*foundations]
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
