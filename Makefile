PREFIX ?= /usr/local
NAME ?= demo.k8s.local
# The version is part of the programs, so a new one makes the next roll restart them.
VERSION ?= $(shell git describe --tags 2>/dev/null || echo 0.1.0-dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
ARCHES ?= $(shell go env GOARCH)
AT_ONCE ?= 2
SEED ?= 1
DURATION ?= 10m

export CGO_ENABLED := 0
# Compiling is most of a first run, and a fifth of that is otherwise the collection of garbage.
ROOMY := GOGC=400 GOMEMLIMIT=3GiB
# A regular expression may hold quotes and a $, so it reaches the test untouched by make and the shell.
export KEELSON_FOCUS := $(value FOCUS)
export KEELSON_SKIP := $(value SKIP)
# grpcnotrace lets the linker drop unused methods, which is a third of nodeup.
LINK := -s -w -X github.com/keelson/keelson/internal/release/buildinfo.version=$(VERSION)
GOBUILD := $(ROOMY) go build -tags grpcnotrace -ldflags '$(LINK)'
CLUSTER_PROGRAMS := ./controlplane/cmd/keelson ./nodeup/cmd/nodeup ./protokube/cmd/protokube
PROGRAMS := $(CLUSTER_PROGRAMS) ./channels/cmd/channels
# The packages whose goroutines share state, and whose tests boot no machine.
RACED := ./internal/engine ./internal/wait ./internal/protocol/... ./internal/stored/state ./nodeup/internal/agent/... \
	./protokube/internal/daemon ./protokube/internal/server ./protokube/internal/mirror ./protokube/internal/lease ./protokube/internal/roster \
	./controlplane/internal/operation/roll/...

.PHONY: help build programs up up-programs up-cache down test race e2e e2e-cloud charts conformance soak bench lint fix generate install dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build keelson, nodeup, protokube and channels into bin/
	$(GOBUILD) -o bin/ $(PROGRAMS)

install: ## Install keelson and channels under PREFIX, with the node programs for ARCHES
	$(GOBUILD) -o '$(DESTDIR)$(PREFIX)/bin/' ./controlplane/cmd/keelson ./channels/cmd/channels
	for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch $(GOBUILD) -o '$(DESTDIR)$(PREFIX)'/lib/keelson/linux-$$arch/ ./nodeup/cmd/nodeup ./protokube/cmd/protokube || exit; \
	done

dist: ## Build reproducible release archives for PLATFORMS into dist/ (needs GNU tar)
	VERSION='$(VERSION)' PLATFORMS='$(PLATFORMS)' LINK='$(LINK)' scripts/dist

programs: ## Put the bundles and the real programs that tests run into the cache
	scripts/host-packages -tests
	$(ROOMY) go run -tags grpcnotrace ./tests/cmd/programs

up: ## Start a local cluster (as root; KUBERNETES=version, EGRESS=1 for a route out, DRIVER=qemu for VMs)
	@[ "$$(id -u)" = 0 ] || { echo "A local cluster needs root: run 'sudo make up'." >&2; exit 1; }
	$(ROOMY) DRIVER='$(DRIVER)' scripts/host-packages
	$(MAKE) --no-print-directory -j 2 up-programs up-cache
	NAME='$(NAME)' KUBERNETES='$(KUBERNETES)' EGRESS='$(EGRESS)' DRIVER='$(DRIVER)' scripts/up

up-programs:
	$(GOBUILD) -o bin/ $(CLUSTER_PROGRAMS)

# Any bundle but the default is left to keelson, which checks a version first, and knows those of a cluster that exists.
up-cache:
	bin/keelson get cluster '$(NAME)' >/dev/null 2>&1 || \
		$(ROOMY) go run -tags grpcnotrace ./tests/cmd/programs -one $(if $(KUBERNETES),-bundle=false) $(if $(filter qemu,$(DRIVER)),-vms)

down: up-programs ## Remove the local cluster
	bin/keelson delete cluster '$(NAME)' --yes --delete-backups

test: build programs ## Run the unit and integration tests and the first scenario
	go test -tags grpcnotrace -timeout 20m ./...

race: ## Run the concurrent packages' unit tests under the race detector (needs a C compiler)
	CGO_ENABLED=1 go test -race -tags grpcnotrace -timeout 20m $(RACED)

e2e: build programs ## Run every cluster scenario (as root; RUN=name for one, AT_ONCE side by side)
	go test -tags grpcnotrace,e2e -count 1 -v -timeout 6h -p 1 -parallel '$(AT_ONCE)' -run '(?i)$(RUN)' \
		./tests/e2e ./tests/internal/rehearsal ./internal/cloud/local/machine ./controlplane/internal/operation/adopt

e2e-cloud: ## Create, try and delete a cluster in a real account, which costs money (CLOUD, STATE, ZONES)
	$(MAKE) install PREFIX='$(CURDIR)/dist/e2e-cloud'
	PATH='$(CURDIR)/dist/e2e-cloud/bin':"$$PATH" REPORTS="$${REPORTS:-dist}" scripts/e2e-cloud

charts: programs ## Render the pinned charts and apply them to an API server (CHARTS=directory or repository; RUN=1.35 for one minor)
	$(if $(CHARTS),,$(error CHARTS must name a directory or a repository of the pinned charts))
	KEELSON_CHARTS='$(if $(findstring ://,$(CHARTS)),$(CHARTS),$(abspath $(CHARTS)))' \
		go test -tags grpcnotrace,e2e -count 1 -v -timeout 1h -run 'TestReal/$(RUN)' ./controlplane/internal/revision/chart

conformance: build programs ## Run Kubernetes' conformance and NetworkPolicy tests on a local cluster (as root; KUBERNETES=version, FOCUS=regexp, SKIP=regexp)
	go test -tags grpcnotrace,e2e -count 1 -v -timeout 0 ./tests/conformance -args -kubernetes '$(KUBERNETES)' -report '$(CURDIR)/dist/conformance.xml'

soak: build programs ## Run random faults against one cluster (as root; SEED, DURATION, FAULTS=a,b for some, METAL=1 for plain hosts)
	go test -tags grpcnotrace,e2e -count 1 -v -timeout 0 ./tests/soak -args -seed '$(SEED)' -duration '$(DURATION)' -faults '$(FAULTS)' $(if $(METAL),-metal)

bench: build programs ## Run the benchmarks (as root; RUN=name for one)
	go test -tags grpcnotrace,e2e -p 1 -timeout 3h -run '^$$' -bench '(?i)$(RUN)' ./...

lint: ## Run golangci-lint and go vet
	golangci-lint run
	go vet -tags grpcnotrace,e2e ./...

generate: ## Write the field descriptions and the generated docs again
	KEELSON_GENERATE=1 go test -tags grpcnotrace -count 1 -run AreCurrent ./controlplane/internal/spec/cluster
	KEELSON_GENERATE=1 go test -tags grpcnotrace -count 1 -run AreCurrent ./controlplane/cmd/keelson ./internal/protocol/report

fix: generate ## Repair what lint can repair
	golangci-lint run --fix
