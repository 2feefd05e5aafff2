# The test environment and the image builder are modules of their own, so that the
# product does not carry their dependencies.
MODULES := . e2e deploy/image
TESTFLAGS ?= -timeout 30m
BENCH ?= .
SEED ?= 0
SUBJECTS ?= autoscaler,karpenter,nodeweir,nodeweir-default
KARPENTER_VERSION ?= v1.14.1
KARPENTER ?= $(CURDIR)/bin/karpenter-$(KARPENTER_VERSION)/kwok
DURATION ?= 10m
FUZZTIME ?= 10s
HELM ?= helm
ARCHITECTURES ?= amd64 arm64
VERSION ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)

.PHONY: build test soak compare replay replay-savings fuzz demo lint generate bench dist

build:
	go build -o bin/nodeweir ./cmd/nodeweir

# The e2e tests run the product as a process, which the test cache cannot see.
# They run in real time, so their packages take turns.
test:
	go test $(TESTFLAGS) ./...
	cd deploy/image && go test $(TESTFLAGS) ./...
	cd e2e && go test -count=1 -p 1 $(TESTFLAGS) ./...

# A seed of 0 picks one. The test prints it, and bounds its own waits.
soak:
	cd e2e && go test -count=1 -timeout 0 -v -run '^TestSoak$$' ./soak -seed $(SEED) -duration $(DURATION)

# Runs the test $1 of the package $2. Everything is built first, since the test runs
# in a network namespace that has only loopback.
play = nodeweir=$${NODEWEIR:-$$(go tool -n nodeweir)} && NODEWEIR=$$nodeweir \
	go test -count=1 -timeout 0 -v -run '^$1$$' -exec "'$$PWD/testenv/replica/loopback-only'" $2 \
	-seed $(SEED) -seeds $(SEEDS) -at-once $(AT_ONCE)

# Plays SEEDS cases from SEED on; a seed of 0 picks fresh ones.
compare: SEEDS ?= $(if $(filter 0,$(SEED)),50,1)
compare: AT_ONCE ?= 25
compare:
	cd e2e && $(call play,TestCompare,./compare)

# Plays SEEDS days from SEED on against each of SUBJECTS.
replay: SEEDS ?= $(if $(filter 0,$(SEED)),3,1)
replay: AT_ONCE ?= 3
replay: $(if $(findstring karpenter,$(SUBJECTS)),$(KARPENTER))
	cd e2e && export KARPENTER='$(abspath $(KARPENTER))' KARPENTER_SOURCE='$(if $^,$(karpenter_source))' && \
		$(call play,TestReplay,./replay) -subjects $(SUBJECTS)

# Compares what `nodeweir savings` predicts with what consolidation achieves, on SEEDS days from SEED on.
# With FROM, the logs of an earlier run, it starts from copies of that run's clusters.
replay-savings: SEEDS ?= $(if $(filter 0,$(SEED)),8,1)
replay-savings: AT_ONCE ?= 8
replay-savings:
	cd e2e && $(call play,TestSavings,./replay) -from '$(abspath $(FROM))'

# Karpenter is built from its own module, so that none of ours depends on it.
$(CURDIR)/bin/karpenter-%/kwok:
	GOBIN='$(@D)' go install sigs.k8s.io/karpenter/kwok@$*

karpenter_source = $(shell go mod download -json sigs.k8s.io/karpenter@$(KARPENTER_VERSION) | sed -n 's/.*"Dir": "\(.*\)",/\1/p')

# Go fuzzes one target at a time.
fuzz:
	@set -e; grep -r -o --include='*_test.go' '^func Fuzz[[:alnum:]_]*' . | sort | while IFS=': ' read -r file _ target; do \
		echo "$$file: $$target"; \
		go test -C "$${file%/*}" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime $(FUZZTIME); \
	done

demo:
	@echo "Building the demo. The first run compiles Kubernetes, about nine minutes on two cores."
	@cd e2e && go build -v -o /dev/null ./demo 2>&1 | awk 'NR % 100 == 0 { print NR " packages"; fflush() }'
	@cd e2e && go run ./demo

# golangci-lint caches findings with the path of the checkout that they came from, and
# applies nolint comments by reading that path. So checkouts must not share a cache.
lint: export GOLANGCI_LINT_CACHE ?= $(CURDIR)/bin/.lint-cache
lint:
	@set -ex; for module in $(MODULES); do (cd $$module && go vet ./... && golangci-lint run --tests ./...); done

# The second step needs Helm.
generate:
	go generate ./...
	cd e2e && HELM=$(HELM) go generate ./testenv/chart

bench:
	@set -ex; for module in $(MODULES); do (cd $$module && go test -run '^$$' -bench '$(BENCH)' -benchmem -timeout 60m -p 1 ./...); done

# The chart comes first, since a missing Helm is better found before two builds than after.
dist:
	rm -rf dist
	$(HELM) package deploy/chart --destination dist --version $(VERSION) --app-version $(VERSION)
	set -e; for arch in $(ARCHITECTURES); do \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch go build -trimpath -ldflags '-s -w -X main.release=$(VERSION)' \
			-o dist/nodeweir-linux-$$arch ./cmd/nodeweir; \
	done
	cd deploy/image && go run . -version $(VERSION) -o ../../dist/nodeweir-image.tar ../../dist/nodeweir-linux-*
	cd dist && $$(command -v sha256sum || echo shasum -a 256) nodeweir-* >SHA256SUMS
