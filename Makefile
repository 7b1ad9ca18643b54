# docs/internals/testing.md says what each target proves and what it needs.

PINNED := $(CURDIR)/compat-tests/pinned/run
DRIVERS := compat-tests/clients/drivers

# These tests run a broker binary, which Go's test cache knows nothing about.
COMPAT_TEST := go test -C compat-tests -count=1 -timeout=30m

.PHONY: build generate dist lint test fuzz reference compat compat-full bench bench-failover saturation faults soak replay mutations

build:
	CGO_ENABLED=0 go build -trimpath -o bin/ottla ./cmd/ottla

# The generated files are committed, so that building needs Go alone.
generate:
	go build -o bin/protoc-gen-go google.golang.org/protobuf/cmd/protoc-gen-go
	git ls-files --cached --others --exclude-standard '*.proto' | \
		xargs $(PINNED) protoc --plugin=bin/protoc-gen-go --go_out=. --go_opt=paths=source_relative

# For one archive: make dist PLATFORMS=linux/arm64 VERSION=v1.2.3
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST := dist

dist:
	.ci/dist '$(DIST)' $(PLATFORMS)

lint:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet ./...
	git ls-files --cached --others --exclude-standard '*.go' | xargs go run ./internal/lint --
	GOOS=darwin go vet ./...
	$(PINNED) golangci-lint run ./...
	go test -count=1 ./broker/internal/sim -run FitsTheSources -compile
	go vet -C compat-tests ./...
	GOOS=darwin go vet -C compat-tests ./...
	cd compat-tests && $(PINNED) golangci-lint run ./...
	$(PINNED) ruff check --no-cache .
	$(PINNED) ruff format --no-cache --check compat-tests
	cd $(DRIVERS) && $(PINNED) eslint .
	grep -rlIE '^#!.*[/ ](ba)?sh$$' .ci broker compat-tests config | xargs $(PINNED) shellcheck

test:
	go test -race ./...
	go test ./broker ./log ./protocol/record # the tests that -race thins out or skips
	$(COMPAT_TEST) ./internal/... ./bench ./conformance/...

reference:
	COMPAT_BROKER=kafka-4.4 $(COMPAT_TEST) ./conformance/...
	COMPAT_BROKER=kafka-3.9 $(COMPAT_TEST) ./conformance/...

compat:
	$(COMPAT_TEST) -v -parallel=4 ./clients -run OnOneBroker

# One package at a time: each fills the machine by itself.
compat-full:
	$(COMPAT_TEST) -v -p=1 -parallel=4 ./clients ./tools ./franzgo ./transactions ./frameworks ./fault ./cluster ./upgrade ./bulk ./monitoring ./overload ./security ./deploy ./guides

# Go fuzzes one target at a time. For one: make fuzz FUZZ=FuzzLayout
# Left to its default, the fuzzer spends a minute on shrinking each new input.
FUZZTIME := 30s
FUZZ := Fuzz

fuzz:
	@set -e; for package in $$(go list ./...); do \
		targets=$$(go test -list '^$(FUZZ)' $$package); \
		for target in $$(echo "$$targets" | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test $$package -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x; \
		done; \
	done

# For a quick look: make bench BENCH_FLAGS='-workloads=16k -products=ottla'
bench:
	$(COMPAT_TEST) -timeout=3h ./bench -run='^$$' -bench=Workloads -benchtime=1x $(BENCH_FLAGS)

# For one row: make bench-failover BENCH_FLAGS='-products=ottla -scenarios=kill'
bench-failover:
	$(COMPAT_TEST) -timeout=60m ./bench -run='^$$' -bench=Failover -benchtime=1x $(BENCH_FLAGS)

saturation:
	$(COMPAT_TEST) -v ./cluster -run=Saturation -saturate=5m

# For a longer or another run: make faults DURATION=30m SEED=2
DURATION := 5m
SEED := 1

faults:
	$(COMPAT_TEST) -timeout=0 -v ./fault -run=NoAnomaly -duration=$(DURATION) -seed=$(SEED)

SIMULATE := go test -count=1 -timeout=0 -v ./broker/internal/sim

# How many runs may go into shrinking the plan of one failure.
SHRINK := 60

# FIRST=0 takes new seeds. To repeat a soak: make soak FIRST=501 SEEDS=5000
FIRST := 0
SEEDS := 500

soak:
	$(SIMULATE) -run Soak -first=$(FIRST) -seeds=$(SEEDS) -shrink=$(SHRINK)

# For the same faults with other seeds too: make replay PLAN=seed-7.yaml TRIES=50
TRIES := 1

replay: SHRINK := 0
replay:
	$(SIMULATE) -run Replay -plan='$(abspath $(or $(PLAN),$(error name a saved plan: make replay PLAN=FILE)))' -tries=$(TRIES) -shrink=$(SHRINK)

# For one planted bug: make mutations BUG=Raft
mutations: SHRINK := 20
mutations:
	$(SIMULATE) -run 'IsCaught/$(BUG)' -mutate -shrink=$(SHRINK)
