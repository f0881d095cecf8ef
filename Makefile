# `make help` lists the targets.

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint

BELAY_KILLS ?= 1000
FUZZTIME ?= 30s

.PHONY: build test lint soak bench fuzz packages help
# Each step needs the whole machine, or the packages of the step before.
.NOTPARALLEL:

build: ## build bin/belay
	CGO_ENABLED=0 go build -trimpath -o bin/belay ./cmd/belay

test: packages lint ## lint, vet and run every test with the race detector
	go vet ./...
	go vet -tags crashpoints ./...
	hack/test.sh

lint: $(GOLANGCI_LINT) ## run golangci-lint, without and with the crash points
	$(GOLANGCI_LINT) run --allow-serial-runners ./...
	$(GOLANGCI_LINT) run --allow-serial-runners --build-tags crashpoints ./...

# CI=true turns a skip into a failure: a soak that skipped a daemon proves nothing.
soak: packages ## kill each daemon 1,000 times under load (needs root)
	CI=true BELAY_KILLS=$(BELAY_KILLS) go test -count=1 -timeout 3h -v -run Storm ./test/storm

bench: packages ## compare kept mounts with plain ones (needs root)
	go run ./test/bench

fuzz: ## run each fuzz test for FUZZTIME
	hack/fuzz.sh $(FUZZTIME)

packages: ## install the Debian packages that the tests lack
	@hack/packages.sh

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "%-9s %s\n", $$1, $$2 }' Makefile

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
