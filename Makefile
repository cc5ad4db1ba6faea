SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
MAKEFLAGS += --no-builtin-rules

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
VENV := $(CURDIR)/.tools/venv/bin
RUFF := $(VENV)/ruff
WITH_BINARY := LEASEBOX_TEST_BINARY=$(abspath $(TARGET_DIR))

# Tests mostly wait, but too many at once swamp the engine.
export RUST_TEST_THREADS ?= 4

# Names from the table in scripts/ensure.
TEST_NEEDS := docker openssl postgres pgbouncer podman runsc compose python-tools

# Most scripts have no extension, so they are known by their first line.
SHELL_SCRIPTS = $(sort $(shell git ls-files '*.sh'; git grep -nIE '^.!.*[/ ](ba)?sh( |$$)' | sed -n 's/^\([^:]*\):1:.*/\1/p'))
PYTHON_FILES = $(shell git ls-files '*.py')

.PHONY: help demo test simulate chaos chaos-short bench images test-images lint lint-rust lint-shell lint-python
.PHONY: test-cluster bench-cluster
.PHONY: test-python test-console bench-python python-sdk

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: ## Show a sandbox start, run commands, come back from a kill, and go with its lease
	scripts/ensure docker
	cargo build --locked
	scripts/demo $(TARGET_DIR)/debug/leasebox

test: test-images ## Run the tests, after installing and starting what they need
	scripts/ensure $(TEST_NEEDS)
	cargo test --locked
	cargo test --locked --test api -- --ignored --test-threads=1 engines::
	$(MAKE) test-python test-console

# These two use the binary and the images that `make test` has built.
test-python: python-sdk
	cd sdk/python && $(WITH_BINARY)/debug/leasebox $(VENV)/pytest -p no:cacheprovider

test-console:
	scripts/ensure chromium python-tools
	$(WITH_BINARY)/debug/leasebox $(VENV)/pytest tests/console

# Tests and benchmarks get the SDK as users do: from its wheel.
python-sdk:
	scripts/ensure python-tools
	rm -rf .tools/wheel
	$(VENV)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir .tools/wheel sdk/python
	$(VENV)/pip install --quiet --no-deps --force-reinstall .tools/wheel/*.whl

bench-python: python-sdk ## Measure what the Python SDK adds to a command
	scripts/sandbox-image
	cargo build --locked --release
	$(WITH_BINARY)/release/leasebox $(VENV)/python sdk/python/tests/overhead.py

simulate: ## Run 100,000 seeds of the simulation
	LEASEBOX_TEST_SEEDS=$(or $(LEASEBOX_TEST_SEEDS),100000) cargo test --locked --test sim seeds::

chaos: ## Kill things around 1,000 runs, and count leaks, double executions and late writes (as root)
	scripts/ensure docker postgres
	scripts/busybox-image
	cargo test --locked --test chaos -- --ignored --nocapture $(CHAOS_ARGS)

chaos-short: ## The same for about a minute
	LEASEBOX_TEST_RUNS=10 $(MAKE) chaos CHAOS_ARGS='--skip silent'

bench: ## Measure leasebox beside its peers; ONLY="warm starts" picks groups, and ONLY=pods is bench-cluster
ifeq ($(ONLY),pods)
	$(MAKE) bench-cluster
else
	cargo build --locked --release
	scripts/bench $(TARGET_DIR)/release/leasebox $(ONLY)
endif

test-cluster: test-images ## Install the chart on two real nodes, and test it there
	scripts/cluster/test

bench-cluster: test-images ## Measure Pods beside the API server's own exec
	cargo build --locked --release
	scripts/cluster/bench $(TARGET_DIR)/release/leasebox

images: ## Build leasebox:dev and leasebox-sandbox:dev
	scripts/sandbox-image
	cargo build --locked --release
	scripts/controller-image $(TARGET_DIR)/release/leasebox

test-images:
	scripts/sandbox-image
	scripts/busybox-image
	scripts/postgres-image

lint: lint-shell lint-python lint-rust ## Check formatting and lints of Rust, shell and Python

lint-rust:
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- --deny warnings
	cargo clippy --locked --no-default-features --features supervisor -- --deny warnings

lint-shell:
	scripts/ensure shellcheck
	shellcheck --external-sources $(SHELL_SCRIPTS)

lint-python:
	scripts/ensure python-tools
	$(RUFF) check --no-cache $(PYTHON_FILES)
	$(RUFF) format --no-cache --check $(PYTHON_FILES)
	$(VENV)/mypy --strict --cache-dir .tools/mypy sdk/python/src
	$(VENV)/mypy --strict --cache-dir=/dev/null --scripts-are-modules --disable-error-code import-not-found benches/compare/*.py
