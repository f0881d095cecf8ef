version: "2"

run:
  timeout: 30m
  tests: true
  # `make lint` runs a second time with the tests' build tags, so that the
  # files on both sides of each are checked.

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - forbidigo
    - forcetypeassert
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - godox
    - gosec
    - intrange
    - makezero
    - mirror
    - misspell
    - nilnesserr
    - nolintlint
    - predeclared
    - reassign
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      # Imports point down the layers: cli, demo and try, the driver, a node's volumes, keep, relay, the
      # testbed, the shared vocabulary, linux. Each rule lists what its layer may import from this module.
      rules:
        product:
          files: ["**/internal/**", "**/cmd/**", "!$test"]
          deny:
            - pkg: github.com/belay-storage/belay/test
              desc: the product does not depend on its tests
        main:
          files: ["**/cmd/belay/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/belay-storage/belay/internal/cli]
        demo:
          files: ["**/internal/demo/**", "!$test"]
          deny:
            - pkg: github.com/belay-storage/belay/internal/cli
              desc: imports point down
        try:
          files: ["**/internal/try/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - golang.org/x/sys/unix
            - github.com/belay-storage/belay/internal/daemons
            - github.com/belay-storage/belay/internal/keep
            - github.com/belay-storage/belay/internal/linux
            - github.com/belay-storage/belay/internal/report
        starting:
          files: ["**/internal/background/**", "**/internal/fstab/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - golang.org/x/sys/unix
            - github.com/spf13/pflag
            - github.com/belay-storage/belay/internal/linux
        sidecar:
          files: ["**/internal/sidecar/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/driver
            - github.com/belay-storage/belay/internal/crash
            - github.com/belay-storage/belay/internal/fence
            - github.com/belay-storage/belay/internal/kube
            - github.com/belay-storage/belay/internal/volume
          deny: &upwards
            - pkg: github.com/belay-storage/belay
              desc: imports point down
        wrapper:
          files: ["**/internal/csiproxy/**", "**/internal/wrapped/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/driver
            - github.com/belay-storage/belay/internal/keep
            - github.com/belay-storage/belay/internal/kind
            - github.com/belay-storage/belay/internal/linux
            - github.com/belay-storage/belay/internal/node
            - github.com/belay-storage/belay/internal/volume
          deny: *upwards
        driver:
          files: ["**/internal/driver/**", "!$test"]
          deny:
            - pkg: github.com/belay-storage/belay/internal/cli
              desc: imports point down
            - pkg: github.com/belay-storage/belay/internal/sidecar
              desc: imports point down
        person:
          files: ["**/internal/check/**", "**/internal/migrate/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/check
            - github.com/belay-storage/belay/internal/migrate
            - github.com/belay-storage/belay/internal/fence
            - github.com/belay-storage/belay/internal/hazard
            - github.com/belay-storage/belay/internal/kube
            - github.com/belay-storage/belay/internal/manifest
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/volume
            - github.com/belay-storage/belay/internal/wrap$
          deny: *upwards
        render:
          files: ["**/internal/render/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/manifest
            - github.com/belay-storage/belay/internal/render
          deny:
            - pkg: github.com/belay-storage/belay
              desc: imports point down
            - pkg: helm.sh/helm/v3/pkg/engine
              desc: its initializers would slow the start of every process of a kept mount
            - pkg: helm.sh/helm/v3/pkg/chartutil
              desc: its initializers would slow the start of every process of a kept mount
        install:
          files: ["**/internal/install/**", "!$test"]
          deny:
            - pkg: github.com/belay-storage/belay/internal/cli
              desc: imports point down
            - pkg: helm.sh/helm/v3/pkg/action
              desc: its initializers would cost each of Belay's servers memory
        wrap:
          files: ["**/internal/wrap/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/wrap
            - github.com/belay-storage/belay/internal/kube
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/volume
          deny: *upwards
        oracle:
          files: ["**/internal/drill/oracle/**", "**/internal/drill/show/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/belay-storage/belay/internal/drill/oracle
            - github.com/belay-storage/belay/internal/report
        drill:
          files: ["**/internal/drill/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/drill
            - github.com/belay-storage/belay/internal/guard/trash
            - github.com/belay-storage/belay/internal/hazard
            - github.com/belay-storage/belay/internal/kube
            - github.com/belay-storage/belay/internal/linux
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/volume
          deny: *upwards
        doctor:
          files: ["**/internal/doctor/**", "!$test"]
          deny:
            - pkg: github.com/belay-storage/belay/internal/cli
              desc: imports point down
            - pkg: github.com/belay-storage/belay/internal/driver
              desc: it judges a driver from outside
        guard:
          files: ["**/internal/guard/**", "**/internal/sentinel/**", "**/internal/sweep/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/guard
            - github.com/belay-storage/belay/internal/sentinel
            - github.com/belay-storage/belay/internal/sweep
            - github.com/belay-storage/belay/internal/wrap
            - github.com/belay-storage/belay/internal/fence
            - github.com/belay-storage/belay/internal/hazard
            - github.com/belay-storage/belay/internal/kube
            - github.com/belay-storage/belay/internal/linux
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/volume
          deny: *upwards
        vocabulary:
          files: ["**/internal/fence/**", "**/internal/hazard/**", "**/internal/manifest/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/hazard
            - github.com/belay-storage/belay/internal/kube
            - github.com/belay-storage/belay/internal/manifest
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/volume
          deny: *upwards
        pool:
          files: ["**/internal/pool/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/pool
            - github.com/belay-storage/belay/internal/crash
            - github.com/belay-storage/belay/internal/linux
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/volume
          deny: *upwards
        mountpod:
          files: ["**/internal/mountpod/**", "**/internal/kube/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/api
            - github.com/belay-storage/belay/internal/daemons
            - github.com/belay-storage/belay/internal/fence
            - github.com/belay-storage/belay/internal/kube
            - github.com/belay-storage/belay/internal/keep
            - github.com/belay-storage/belay/internal/relay
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/volume
          deny: *upwards
        node:
          files: ["**/internal/node/**", "**/internal/kind/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/kind
            - github.com/belay-storage/belay/internal/pool
            - github.com/belay-storage/belay/internal/crash
            - github.com/belay-storage/belay/internal/keep
            - github.com/belay-storage/belay/internal/daemons
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/volume
            - github.com/belay-storage/belay/internal/linux
          deny: *upwards
        keep:
          files: ["**/internal/keep/**", "**/internal/daemons/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/crash
            - github.com/belay-storage/belay/internal/keep
            - github.com/belay-storage/belay/internal/daemons
            - github.com/belay-storage/belay/internal/relay
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/volume
            - github.com/belay-storage/belay/internal/linux
          deny: *upwards
        relay:
          files: ["**/internal/relay/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/relay
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/linux
          deny: *upwards
        testbed:
          files: ["**/internal/dummyfs/**", "**/internal/workload/**", "**/internal/report/**", "**/internal/volume/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-storage/belay/internal/report
            - github.com/belay-storage/belay/internal/linux
          deny: *upwards
        linux:
          files: ["**/internal/linux/**", "!$test"]
          list-mode: lax
          allow: [github.com/belay-storage/belay/internal/linux]
          deny: *upwards
        no-cluster:
          files: ["**/internal/role/**", "**/internal/node/**", "**/internal/kind/**", "**/internal/pool/**", "**/internal/keep/**", "**/internal/daemons/**", "**/internal/relay/**", "**/internal/linux/**"]
          deny:
            - pkg: k8s.io
              desc: a kept mount needs no cluster
            - pkg: sigs.k8s.io
              desc: a kept mount needs no cluster
            - pkg: github.com/container-storage-interface
              desc: a kept mount knows nothing of CSI
    errcheck:
      check-type-assertions: true
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^os\.(Root\.)?RemoveAll$
          msg: it deletes through a bind mount; remove the entries that you made, one by one
        - pattern: ^(fmt\.Print(f|ln)?|print|println)$
          msg: write to the command's output or to a logger
    govet:
      # `go vet` has these too, and the linter's defaults lack them.
      enable: [hostport, waitgroup]
    gosec:
      excludes:
        - G103 # the relay casts shared memory and protocol messages on purpose
        - G104 # errcheck's job
        - G115 # the protocol's fields have fixed widths
        # Running the user's daemon on the user's paths is what the program is for.
        - G204
        - G304
        - G702
        - G703
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
        - name: file-length-limit
          arguments: [{max: 500}]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: unused-parameter
        - name: var-declaration
        - name: var-naming
    nolintlint:
      require-explanation: true
      require-specific: true
    usetesting:
      # A mount needs a short path and must be gone before its folder is removed.
      os-mkdir-temp: false
      # Cleanups run after t.Context() is cancelled.
      context-background: false
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: (_test\.go$|^test/)
        linters: [forbidigo]
      # Tests share files between users, and replay seeded random sequences.
      - path: (_test\.go$|^test/)
        linters: [gosec]
        text: "G(301|302|306|404)"

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/belay-storage/belay]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
