PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
DOWNLOAD := $(BIN)/pip download --quiet --disable-pip-version-check --only-binary :all: --dest wheelhouse
COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.11
# An old generator, so that its code loads under every protobuf that we allow.
PROTOC := .tools/protoc
# W&B and ML Diagnostics. Only the tests' jobs see them, so they stay out of the venv.
COLLECTORS := .tools/collectors
# With the pinned ones, these are the oldest and the newest release of each behaviour in docs/collectors.md.
RELEASES := $(addprefix wandb-,0.25.1 0.26.0 0.27.2 0.28.0 0.30.0 0.31.0) \
	$(addprefix google_cloud_mldiagnostics-,0.3.1 1.0.3 1.0.4 1.0.5 1.0.6 1.0.7)
# Apart too, since its pins conflict with ours.
CHECKOV := .tools/checkov
RELEASE_TOOLS := .tools/release
PROTOS := $(wildcard agent/tpuguard/wire/*.proto)
export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: demo trial test test-trial test-collectors test-collector-releases test-install test-release test-vfio release e2e bench fuzz lint checkov format libtpu proto docs manifests wheelhouse lock

demo: $(VENV)/.agent
	$(BIN)/tpuguard demo

# Needs what `make e2e` needs.
trial: $(VENV)/.dev
	tools/trial.sh

test-trial: $(VENV)/.dev
	tools/test-trial.sh

test: $(VENV)/.dev
	@# The chart's tests need helm. If it cannot be had they skip, and the last lines say so.
	@command -v helm >/dev/null || ! command -v micromamba >/dev/null || tools/conda-program.sh kubernetes-helm helm || true
	@# The tests start the command hundreds of times, and PYTHONDONTWRITEBYTECODE would have each compile it.
	@$(BIN)/python -m compileall -q agent
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

# Needs root. In a network namespace of their own, the real collectors can reach no cloud.
test-collectors: $(COLLECTORS)/.done
	unshare --net sh -c 'ip link set lo up && exec "$$@"' sh $(BIN)/pytest -n 2 tests/real_collectors $(ARGS)

# The same tests on older releases too. It is slow, so CI leaves it out. RELEASES=wandb-0.29.0 tries another.
test-collector-releases: export TPUGUARD_TEST_RELEASES = $(RELEASES)
test-collector-releases: $(RELEASES:%=$(COLLECTORS)-by-release/%/.done)
	$(MAKE) test-collectors

test-install:
	tools/test-install.sh

# Needs what `make e2e` needs.
test-release: $(VENV)/.dev
	tools/test-release.sh $(ARGS)

# IMAGE is a repository that holds this version's image. The chart and the manifests then name it.
DIST := dist
IMAGE :=
release: $(RELEASE_TOOLS)/.done
	PATH="$(CURDIR)/$(RELEASE_TOOLS)/bin:$$PATH" tools/release.sh "$(DIST)" "$(IMAGE)"

test-vfio: $(VENV)/.dev
	tools/test-vfio.sh

# CLUSTER=local needs root on Debian 12 and no Docker. CLUSTER=kind needs Docker.
CLUSTER ?= local
e2e: $(VENV)/.dev
	tools/e2e.sh $(CLUSTER) $(ARGS)

# Slow, and needs root on Debian 12. ARGS names some of them, as in ARGS="race diagnose".
bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

# Fuzzes diagnose's parsers for SECONDS. An input that fails is saved in .fuzz, and ARGS may name it to rerun it.
SECONDS ?= 300
fuzz: $(VENV)/.dev
	$(PIP) -r requirements/fuzz.txt
	mkdir -p .fuzz
	$(BIN)/python -m tools.fuzz -max_total_time=$(SECONDS) -max_len=3000 -timeout=10 -artifact_prefix=.fuzz/ $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Needs helm.
checkov: $(CHECKOV)/.done
	$(PYTHON) tools/checkov.py $(CHECKOV)/bin/checkov

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

# Google's SDK, for the tests that use it: 500 MB, under Google's own licence.
libtpu: $(VENV)/.dev
	$(PIP) -r requirements/sdk.txt

proto: $(PROTOC)/.done
	$(PROTOC)/bin/python -m grpc_tools.protoc -Iagent --python_out=agent --pyi_out=agent $(PROTOS)

docs: $(VENV)/.dev
	$(BIN)/python tools/reference.py docs/reference.md

manifests: $(VENV)/.dev
	$(BIN)/python -m tools.dashboards deploy/helm/tpuguard/dashboards
	$(BIN)/python -m tools.host_faults deploy/helm/tpuguard/files/check_agents.py
	tools/rules.sh >deploy/monitoring/rules.yaml
	tools/manifests.sh

# ARGS has a call of its own, because pip takes hashes for every package of a call or for none.
wheelhouse: $(VENV)/.agent
	rm -f wheelhouse/*.whl
	$(DOWNLOAD) --no-deps -r requirements/image.txt -r requirements/build.txt
	$(if $(ARGS),$(DOWNLOAD) $(ARGS))

lock: $(VENV)/.dev
	$(COMPILE) pyproject.toml -o requirements/agent.txt
	$(COMPILE) --generate-hashes pyproject.toml -c requirements/agent.txt --excludes requirements/image-excludes.txt -o requirements/image.txt
	$(COMPILE) --generate-hashes requirements/build.in -o requirements/build.txt
	$(COMPILE) --generate-hashes requirements/release.in -c requirements/build.txt -o requirements/release.txt
	$(COMPILE) pyproject.toml --extra cloud --extra tensorboard requirements/dev.in -c requirements/agent.txt -o requirements/dev.txt
	$(COMPILE) requirements/collectors.in -c requirements/dev.txt -o requirements/collectors.txt

$(VENV)/.agent: pyproject.toml requirements/agent.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) -c requirements/agent.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.agent requirements/dev.txt requirements/no-deps.txt
	$(PIP) -r requirements/dev.txt
	$(PIP) --no-deps -r requirements/no-deps.txt
	touch $@

$(COLLECTORS)/.done: requirements/collectors.txt | $(VENV)/.dev
	rm -rf $(COLLECTORS)
	$(PIP) --target $(COLLECTORS) --no-deps -r requirements/collectors.txt
	touch $@

# Each comes with the dependencies that it asks for, since no one set of pins suits them all.
$(COLLECTORS)-by-release/%/.done: | $(VENV)/.dev
	rm -rf $(@D)
	$(PIP) --no-warn-conflicts --target $(@D) $(subst -,==,$*)
	touch $@

$(RELEASE_TOOLS)/.done: requirements/release.txt
	$(PYTHON) -m venv --clear $(RELEASE_TOOLS)
	$(RELEASE_TOOLS)/bin/pip install --quiet --disable-pip-version-check -r requirements/release.txt
	touch $@

$(PROTOC)/.done:
	$(PYTHON) -m venv $(PROTOC)
	$(PROTOC)/bin/pip install --quiet --disable-pip-version-check grpcio-tools==1.71.0
	touch $@

$(CHECKOV)/.done:
	$(PYTHON) -m venv $(CHECKOV)
	$(CHECKOV)/bin/pip install --quiet --disable-pip-version-check checkov==3.4.5
	touch $@
