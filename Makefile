# The binaries are static, and one setting for all targets lets them share the build cache.
export CGO_ENABLED := 0
export PATH := $(PATH):$(CURDIR)/.tools/bin:/usr/sbin
# The linter caches findings with their absolute paths. From a shared cache it would report another checkout's files.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

TEST_PROGRAMS := git etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm talosctl sops gitea \
	actionlint sshd ssh-keygen systemd-analyze busybox curl chromium weed
FUZZ_TIME ?= 20s

.PHONY: build install tools test lint bench campaign fuzz conformance demo dist release-check clean

build:
	go build -o bin/ ./cmd/...

install:
	go install ./cmd/gitopsctl

tools:
	scripts/tools.sh $(TEST_PROGRAMS) golangci-lint

# The tests mostly wait for simulated nodes, so more of them run at once than there are cores.
# The two longest packages start first, so that neither runs alone at the end.
test:
	scripts/tools.sh $(TEST_PROGRAMS)
	go test -vet=off -parallel 4 -timeout 25m ./e2e ./reconcile ./...

lint:
	scripts/tools.sh golangci-lint
	go vet ./...
	golangci-lint run ./...

bench:
	scripts/tools.sh $(TEST_PROGRAMS)
	go test -vet=off -p 1 -run '^$$' -bench . -benchtime 1x -timeout 60m ./...

campaign:
	go test -vet=off ./reconcile -run '^TestCampaign$$' -timeout 0 -v -schedules 10000

# Unbounded, minimizing the first new input takes up a short run.
fuzz:
	go test -vet=off ./clusters -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) -fuzzminimizetime 10x
	go test -vet=off ./internal/gitops/pullrequest -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) -fuzzminimizetime 10x

# It disrupts the cluster, and asks first unless DISPOSABLE repeats the cluster's name. docs/conformance.md has the rest.
conformance:
	go build -o bin/ ./cmd/gitopsctl-conformance
	bin/gitopsctl-conformance --fleet "$$FLEET" --cluster "$$CLUSTER" --disposable "$$DISPOSABLE" --report "$${REPORT:-conformance.md}"

demo:
	scripts/demo.sh

dist:
	scripts/dist.sh

# What is too slow for every commit: an install from a clone, and the image built with buildah.
release-check:
	scripts/tools.sh $(TEST_PROGRAMS) buildah
	go test -vet=off -tags release -run TestInstallFromAClone ./e2e
	scripts/image-check.sh

clean:
	rm -rf bin dist .tools
