version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - forbidigo
    - gochecknoinits
    - misspell
    - nolintlint
    - unconvert
    - unparam
  settings:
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
