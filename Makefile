# The product and its proving ground, e2e, are two modules.
MODULES := . e2e
# The scenarios run in real time, and a first run has Kubernetes to compile.
TESTFLAGS ?= -timeout 30m
BENCH ?= .

.PHONY: build test demo lint generate bench

build:
	go build -o bin/nodeweir ./cmd/nodeweir

test:
	go test $(TESTFLAGS) ./...
	cd e2e && go test $(TESTFLAGS) ./...

demo:
	@echo "Building the demo. The first run compiles Kubernetes, which takes some minutes."
	@cd e2e && go build -v -o /dev/null ./demo 2>&1 | awk 'NR % 100 == 0 { print NR " packages"; fflush() }'
	@cd e2e && go run ./demo

lint:
	@set -ex; for module in $(MODULES); do (cd $$module && go vet ./... && golangci-lint run --tests ./...); done

generate:
	go generate ./...

bench:
	@set -ex; for module in $(MODULES); do (cd $$module && go test -run '^$$' -bench '$(BENCH)' -benchmem -timeout 60m -p 1 ./...); done
