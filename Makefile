PREFIX ?= /usr/local
NAME ?= demo.k8s.local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

export CGO_ENABLED := 0
# grpcnotrace lets the linker drop unused methods, which is a third of nodeup.
GOBUILD := go build -tags grpcnotrace -ldflags '-s -w $(LDFLAGS)'
PROGRAMS := ./controlplane/cmd/keelson ./nodeup/cmd/nodeup ./protokube/cmd/protokube ./channels/cmd/channels

.PHONY: help build programs up down test e2e bench lint fix generate install dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build keelson, nodeup, protokube and channels into bin/
	$(GOBUILD) -o bin/ $(PROGRAMS)

programs: ## Put the bundles and the real programs that tests run into the cache
	scripts/host-packages
	go run ./tests/cmd/programs

up: build ## Start a local cluster (as root; EGRESS=1 gives it a route out)
	NAME='$(NAME)' EGRESS='$(EGRESS)' scripts/up

down: build ## Remove the local cluster
	bin/keelson delete cluster '$(NAME)' --yes --delete-backups

test: build programs ## Run the unit and integration tests and the first scenario
	go test -timeout 20m ./...

e2e: build programs ## Run every cluster scenario (as root; RUN=name for one)
	go test -tags e2e -count 1 -v -timeout 3h -run '(?i)$(RUN)' ./tests/e2e

bench: build programs ## Run the benchmarks (as root; RUN=name for one)
	go test -tags e2e -p 1 -timeout 3h -run '^$$' -bench '(?i)$(RUN)' ./...

lint: ## Run golangci-lint and go vet
	golangci-lint run
	go vet -tags e2e ./...

generate: ## Write the field descriptions and the generated docs again
	KEELSON_GENERATE=1 go test -count 1 -run AreCurrent ./controlplane/internal/cluster
	KEELSON_GENERATE=1 go test -count 1 -run AreCurrent ./controlplane/internal/cli

fix: generate ## Repair what lint can repair
	golangci-lint run --fix
