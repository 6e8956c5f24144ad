# Each target first installs the system packages it lacks, and says so.

export CARGO_TARGET_DIR ?= $(CURDIR)/target
# rustup's folder, for a shell that was opened before Rust was installed.
export PATH := $(PATH):$(HOME)/.cargo/bin

TARGET := $(CARGO_TARGET_DIR)
VENV := $(TARGET)/venv
LIBFABRIC2 := $(TARGET)/libfabric2
GUEST := $(TARGET)/guest/initramfs
PSM3 := $(TARGET)/psm3/lib/libfabric/libfabric.so.1
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)

COMMANDS := contend fabric-bw fabric-dwarfs fabric-info fabric-mix fabric-pingpong \
	fabric-report fabric-run fabric-traffic
# `man` looks beside each folder of PATH. The shells look only in the user's and the system's data.
ifdef PREFIX
DATADIR ?= $(PREFIX)/share
else
PREFIX := $(or $(CARGO_INSTALL_ROOT),$(CARGO_HOME),$(HOME)/.cargo)
DATADIR ?= $(or $(XDG_DATA_HOME),$(HOME)/.local/share)
endif

.PHONY: run build install bench lint test test-aarch64 test-adapters test-cluster test-diagnosis test-install test-rdma soak
.PHONY: test-workspace test-loom test-valgrind test-browser test-docs build-packages test-packages rdma-packages venv libfabric2
# The tests start several ranks each, so running the steps side by side only slows them.
.NOTPARALLEL:

run: build-packages
	cargo build --locked --release --bin contend --bin fabric-bw
	"$(TARGET)/release/fabric-bw" --pairs stride
	"$(TARGET)/release/contend" --threads 16 --iters 500 > "$(TARGET)/contend.txt"
	@sed -n '/^Summary/,$$p' "$(TARGET)/contend.txt"
	@printf '\n%s\n' "Farside works on this machine. Both commands ran over its network provider, without shared memory."
	@printf '%s\n' "All of contend's rows are in $(TARGET)/contend.txt. To write a program, see docs/guide.md."

build: build-packages
	cargo build --locked --release

install: build-packages
	cargo install --locked --root "$(PREFIX)" --path .
	cargo install --locked --root "$(PREFIX)" --path benches/dwarfs
	cargo build --locked --release -p farside-shmem
	@scripts/install-shmem "$(TARGET)/release" "$(PREFIX)"
	@scripts/install-manuals "$(PREFIX)/share/man" "$(DATADIR)" $(COMMANDS:%="$(PREFIX)/bin/%")

bench: build-packages $(if $(filter x86_64,$(shell uname -m)),$(PSM3))
	@scripts/install-packages bench
	python3 benches/peers/compare.py

# Clippy also compiles tests/release/api.rs, which holds the library to its released API.
lint: build-packages venv
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked -p farside --no-default-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --workspace --no-deps
	"$(VENV)/bin/ruff" check
	"$(VENV)/bin/ruff" format --check
	"$(VENV)/bin/mypy"
	cargo test --locked --workspace --test commands --test dwarfs --no-run
	python3 tests/release/check_flags.py "$(TARGET)/debug"

test: test-packages test-workspace test-loom test-valgrind test-browser test-docs

# Needs root: it makes network namespaces, and starts Slurm and sshd inside them.
test-cluster: build-packages
	tests/cluster/run $(PARTS)

# fabric-bw on 1,000 simulated clusters, which only an optimised build is quick enough for.
test-diagnosis: build-packages
	cargo test --locked --workspace --bin fabric-bw --config profile.dev.package.farside-tools.opt-level=2 \
		--config profile.dev.package.farside-tools.debug-assertions=false -- --ignored --nocapture simulation::

# Needs root, and Debian on x86-64. Runs verbs between two emulated machines, and psm3.
test-rdma: build-packages rdma-packages $(GUEST) $(PSM3)
	tests/cluster/run --rdma $(PARTS)

# For two hosts with real adapters that see this folder: make test-adapters HOSTS=a,b
test-adapters: build-packages
	python3 -B tests/cluster/adapters.py --hosts '$(HOSTS)' $(FLAGS)

# Costs a second build of everything, so `make test` leaves it out.
test-aarch64: build-packages
	@scripts/install-packages aarch64
	tests/aarch64/run

# Costs several release builds, so `make test` leaves it out.
test-install: build-packages
	@scripts/install-packages python
	tests/install/run

# Ten minutes, or SOAK_SECONDS.
soak: build-packages
	cargo test --locked --release -p farside --test conformance -- --ignored --nocapture soak::

test-workspace: build-packages libfabric2 venv
	FARSIDE_TEST_NVRTC="$$(echo "$(VENV)"/lib/python*/site-packages/nvidia/cuda_nvrtc/lib)" \
	$(if $(CONDA),FARSIDE_TEST_LIBFABRIC2="$(LIBFABRIC2)/lib/libfabric.so.1") cargo test --locked --workspace --no-fail-fast

# Naming the target keeps the flag from bindgen and the macros, so they are not compiled again.
test-loom: build-packages
	RUSTFLAGS="--cfg farside_loom" cargo test --locked --target "$$(rustc --print host-tuple)" \
		--config profile.dev.package.loom.opt-level=3 --config profile.dev.package.loom.debug-assertions=false \
		-p farside --lib loom_

# Built with the whole workspace, as above, so that nothing is compiled again.
test-valgrind: test-packages
	cargo test --locked --workspace --test conformance \
		--config 'target."cfg(unix)".runner = "valgrind --quiet --trace-children=yes --error-exitcode=1 --fair-sched=yes"' \
		-- --ignored valgrind
	cargo test --locked --workspace --lib -- --ignored valgrind

# Asking for a test builds the commands as above; `cargo build` would compile them again.
test-browser: test-packages venv
	cargo test --locked --workspace --test commands --no-run
	FABRIC_REPORT="$(TARGET)/debug/fabric-report" "$(VENV)/bin/pytest" -q tests/browser

# Runs the manual's commands. Naming no test builds the examples too.
test-docs: test-packages venv
	cargo test --locked --workspace --no-run
	FARSIDE_TEST_BUILD="$(TARGET)/debug" "$(VENV)/bin/pytest" -q tests/docs

build-packages:
	@scripts/install-packages build

test-packages:
	@scripts/install-packages build python test

rdma-packages:
	@scripts/install-packages rdma

$(GUEST): tests/cluster/guest/prepare tests/cluster/guest/init | rdma-packages
	tests/cluster/guest/prepare "$(@D)"

# Only Intel's libfabric has psm3, and its later wheels leave that out.
$(PSM3): | venv
	"$(VENV)/bin/pip" install --quiet --disable-pip-version-check --no-deps --ignore-installed \
		--prefix "$(TARGET)/psm3" impi-rt==2021.14.2

venv:
	@scripts/install-packages python
	@test -x "$(VENV)/bin/pip" || python3 -m venv "$(VENV)"
	"$(VENV)/bin/pip" install --quiet --disable-pip-version-check -r tests/requirements.txt

libfabric2:
ifeq ($(CONDA),)
	@echo "SKIPPED: the conformance suite on libfabric 2.x. It needs micromamba, mamba or conda on PATH."
else
	test -e "$(LIBFABRIC2)/lib/libfabric.so.1" || \
		"$(CONDA)" create --yes --quiet --prefix "$(LIBFABRIC2)" --override-channels -c conda-forge "libfabric>=2"
endif
