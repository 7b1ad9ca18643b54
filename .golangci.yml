version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gochecknoinits
    - misspell
    - nolintlint
    - unconvert
    - unparam
  settings:
    depguard:
      rules:
        # Imports go one way: cmd → broker → coordinator, controller → log → protocol, config. Any of
        # them may import internal, which is itself at the bottom.
        broker:
          files:
            - "${base-path}/broker/**"
          deny:
            - {pkg: github.com/ottla-dev/ottla/cmd, desc: imports go one way}
        coordinator:
          files:
            - "${base-path}/coordinator/**"
          deny:
            - {pkg: github.com/ottla-dev/ottla/cmd, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/broker, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/controller, desc: imports go one way}
        controller:
          files:
            - "${base-path}/controller/**"
          deny:
            - {pkg: github.com/ottla-dev/ottla/cmd, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/broker, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/coordinator, desc: imports go one way}
        log:
          files:
            - "${base-path}/log/**"
          deny:
            - {pkg: github.com/ottla-dev/ottla/cmd, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/broker, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/coordinator, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/controller, desc: imports go one way}
        bottom:
          files:
            - "${base-path}/protocol/**"
            - "${base-path}/config/**"
            - "${base-path}/internal/**"
          deny:
            - {pkg: github.com/ottla-dev/ottla/cmd, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/broker, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/coordinator, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/controller, desc: imports go one way}
            - {pkg: github.com/ottla-dev/ottla/log, desc: imports go one way}
        # These packages decide, and their drivers act.
        pure:
          files:
            - "${base-path}/broker/internal/replica/lifecycle/**"
            - "${base-path}/controller/internal/balance/**"
            - "${base-path}/controller/internal/liveness/**"
            - "${base-path}/controller/internal/placement/**"
            - "${base-path}/controller/internal/state/**"
            - "${base-path}/controller/metadata/**"
            - "${base-path}/coordinator/internal/assign/**"
            - "${base-path}/coordinator/internal/group/**"
            - "${base-path}/coordinator/internal/txn/**"
            - "${base-path}/log/internal/producer/**"
            - "!$test"
          deny:
            - {pkg: os, desc: a pure state machine does no I/O}
            - {pkg: io/fs, desc: a pure state machine does no I/O}
            - {pkg: net$, desc: a pure state machine does no I/O}
            - {pkg: net/http, desc: a pure state machine does no I/O}
            - {pkg: syscall, desc: a pure state machine does no I/O}
            - {pkg: golang.org/x/sys, desc: a pure state machine does no I/O}
            - {pkg: github.com/ottla-dev/ottla/internal/vfs, desc: a pure state machine does no I/O}
            - {pkg: github.com/ottla-dev/ottla/log$, desc: a pure state machine does no I/O}
            - {pkg: github.com/ottla-dev/ottla/log/store, desc: a pure state machine does no I/O}
            - {pkg: github.com/ottla-dev/ottla/log/internal/segment, desc: a pure state machine does no I/O}
            - {pkg: github.com/ottla-dev/ottla/controller/internal/quorum, desc: a pure state machine does no I/O}
            - {pkg: github.com/ottla-dev/ottla/controller/internal/store, desc: a pure state machine does no I/O}
            - {pkg: sync$, desc: its driver owns the goroutines}
            - {pkg: golang.org/x/sync, desc: its driver owns the goroutines}
            - {pkg: github.com/ottla-dev/ottla/internal/wait, desc: its driver owns the goroutines}
            - {pkg: crypto/rand, desc: random values come with the request}
    forbidigo:
      forbid:
        - pattern: ^synctest\.Test$
          msg: call testkit.Bubble, which keeps the race detector from crashing
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
