# `make help` lists the targets.

GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
# One cache for each checkout: a shared one replays findings under another checkout's paths,
# which no exclusion matches.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/.tools/lint-cache
# The tests' build tags that replace files, and the packages that have such files. The tag nfs only adds one.
TAGS := crashpoints,nodriver,guest
TAGGED := ./internal/crash ./internal/keep/onhost ./internal/cli ./internal/pool ./internal/drill/agent

# Go's compiler, linker and vet take a quarter less time if they collect less garbage. What they make is the same.
export GOFLAGS := $(GOFLAGS) '-toolexec=env GOGC=400'

# A count, because Go 1.26 may report the end of a time as a failure: https://go.dev/issue/75804
FUZZTIME ?= 100000x
IMAGE ?= belay:lab
DAEMONS ?= rclone sshfs

.PHONY: build dist image lab-images lab lab-down test unit lint race soak soak-kernel soak-install drill-table daemon-table bench fuzz setup packages current-daemons help
# Each step needs the whole machine, or the packages of the step before.
.NOTPARALLEL:

# The build, the linter and the tests use the same settings, so that Go compiles Kubernetes once for all.
build: ## build bin/belay, and bin/kubectl-belay for `kubectl belay`
	CGO_ENABLED=0 go build -ldflags=-w -o bin/belay ./cmd/belay
	ln -sf belay bin/kubectl-belay

dist: ## build the archives, Debian packages, image and chart of a release in dist/
	hack/dist.sh $(PLATFORMS)

image: build ## build the image IMAGE as bin/images/belay.tar, without Docker
	hack/image.sh --tag '$(IMAGE)' belay

lab-images: ## build the images of DAEMONS (rclone, sshfs, s3fs) in bin/images
	@for daemon in $(DAEMONS); do hack/image.sh $$daemon || exit; done

lab: ## start a two-node cluster in LAB_DIR, or update it, with Belay installed (needs root)
	IMAGE='$(IMAGE)' hack/lab-install.sh

lab-down: ## stop that cluster and delete it
	hack/lab.sh down

test: ## install what is lacking, lint, vet, and run every test but the soak's
	hack/test.sh

unit: ## run the tests that need no root and install nothing
	CGO_ENABLED=0 RAPID_SEED=1 go test -vet=off ./api/... ./cmd/... ./internal/...

lint: $(GOLANGCI_LINT) ## run shellcheck, and go vet and golangci-lint without and with the tests' build tags
	hack/shellcheck.sh
	CGO_ENABLED=0 go vet -tags nfs ./...
	CGO_ENABLED=0 go vet -tags $(TAGS) $(TAGGED)
	CGO_ENABLED=0 go vet -C hack/pack
	CGO_ENABLED=0 GOGC=$${GOGC:-400} $(GOLANGCI_LINT) run --allow-serial-runners --build-tags nfs ./...
	CGO_ENABLED=0 $(GOLANGCI_LINT) run --allow-serial-runners --build-tags $(TAGS) $(TAGGED)
	cd hack/pack && CGO_ENABLED=0 $(CURDIR)/$(GOLANGCI_LINT) run --allow-serial-runners

soak: ## run the long tests that make test leaves out, or only STAGES (needs root)
	hack/soak.sh $(STAGES)

race: packages ## run with the race detector what make test runs without
	CI=true hack/test.sh --race

soak-kernel: ## run all the tests on Debian's kernel, in qemu, of which the soak runs a part (needs root)
	BELAY_SOAK=full hack/soak.sh kernel nfs

soak-install: ## build a release for every platform, and install it in a lab and on a bare Debian (needs root)
	BELAY_SOAK=full hack/soak.sh install

drill-table: packages ## run every drill and rewrite docs/incidents.md (needs root)
	CI=true CGO_ENABLED=0 BELAY_SOAK=1 BELAY_TABLE=$(CURDIR)/docs/incidents.md go test -count=1 -timeout 4h -v -run Matrix ./test/drills

daemon-table: packages current-daemons ## run `belay try` on each daemon and rewrite the table in docs/daemons.md (needs root)
	CGO_ENABLED=0 go run ./test/daemontable docs/daemons.md

bench: packages ## measure kept mounts, volumes, the guard and check (needs root)
	go run ./test/bench
	CGO_ENABLED=0 go run ./test/podstart -only start
	CGO_ENABLED=0 go run ./test/podstart -only fsgroup,scratch,claims -status-every 1s
	CGO_ENABLED=0 go run ./test/guardbench
	CGO_ENABLED=0 go run ./test/checkbench

fuzz: ## run each fuzz test for FUZZTIME, a number of inputs (5000x) or a time (30s)
	hack/fuzz.sh $(FUZZTIME)

setup: packages $(GOLANGCI_LINT) ## install all that `make test` lacks, and run nothing
	@hack/current-daemons.sh --tests

packages: ## install the programs that the tests and the lab lack
	@hack/packages.sh

current-daemons: ## install the recent rclone and SeaweedFS that the soak runs, from conda-forge
	@hack/current-daemons.sh

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile

# conda-forge's build saves three minutes of compiling.
$(GOLANGCI_LINT):
	hack/conda.sh "$(abspath $(@D)/..)" golangci-lint=$(GOLANGCI_LINT_VERSION) || \
		CGO_ENABLED=0 GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
