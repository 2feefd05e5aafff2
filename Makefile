# The product and its proving ground, e2e, are two modules.
MODULES := . e2e
TESTFLAGS ?= -timeout 30m
BENCH ?= .

.PHONY: build test demo lint generate bench

build:
	go build -o bin/nodeweir ./cmd/nodeweir

# The e2e tests run the product as a process, which the test cache cannot see.
# They run in real time, so their packages take turns.
test:
	go test $(TESTFLAGS) ./...
	cd e2e && go test -count=1 -p 1 $(TESTFLAGS) ./...

demo:
	@echo "Building the demo. The first run compiles Kubernetes, about nine minutes on two cores."
	@cd e2e && go build -v -o /dev/null ./demo 2>&1 | awk 'NR % 100 == 0 { print NR " packages"; fflush() }'
	@cd e2e && go run ./demo

lint:
	@set -ex; for module in $(MODULES); do (cd $$module && go vet ./... && golangci-lint run --tests ./...); done

generate:
	go generate ./...

bench:
	@set -ex; for module in $(MODULES); do (cd $$module && go test -run '^$$' -bench '$(BENCH)' -benchmem -timeout 60m -p 1 ./...); done
