PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --dist loadgroup

.PHONY: run test test-lowest test-system test-compose docs bench lint .venv

run: .venv
	$(BIN)/fedkin run configs/demo.toml --runtime simulation

test: lint
	$(PYTEST) --numprocesses auto -m 'not (slow or long)'

test-lowest: .venv/lowest/installed
	PYTHONPATH=$(CURDIR)/.venv/lowest $(PYTEST) --numprocesses auto -m 'not slow'

# The tests that start Ray form a group, as do those of a deployment, and so run one at a time.
# A deployment spends much of its time waiting, so three workers suit even two cores.
test-system: .venv
	$(PYTEST) --numprocesses 3 -m 'slow or long'
	@if docker info >/dev/null 2>&1; then $(MAKE) test-compose; \
	else echo "Docker is not running, so the run through compose is left out."; fi

test-compose: .venv
	tests/system/compose.sh
	tests/system/kit_image.sh fedkin-test-fedkin

docs: .venv
	$(BIN)/python docs/generate.py

bench: .venv
	@$(BIN)/python -m benchmarks --quick; status=$$?; \
	if PATH=$$PATH:/usr/sbin command -v nginx >/dev/null; then \
		$(BIN)/python -m benchmarks.deployment --quick || status=1; \
	else echo "nginx is not installed, so the deployment's benchmark is left out."; fi; \
	exit $$status

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

.venv: .venv/installed

# Each library at the lowest version that pyproject.toml allows, in front of those in .venv. Flower
# has one version, and another torch would be gigabytes. `datasets` cannot load with the lowest
# pyarrow, so it is hidden, also from sentence-transformers, which goes by its metadata.
.venv/lowest/installed: .venv/installed
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --target $(@D) --no-warn-conflicts $$(sed -n \
		'/^dependencies/,/^]/{/flwr\|torch/d;s/^ *"\(.*\)>=\(.*\)",/\1==\2/p}' pyproject.toml)
	echo 'import sys; sys.modules["datasets"] = None' > $(@D)/sitecustomize.py
	mkdir $(@D)/datasets-0.dist-info
	printf 'Name: datasets\nVersion: 0\n' > $(@D)/datasets-0.dist-info/METADATA
	touch $@

# Without build isolation, setting up again after an edit to pyproject.toml needs no network.
# One of lifelines' dependencies comes as source, and needs setuptools and wheel. flwr-datasets asks
# for datasets<5, which conflicts with the other pins. Of its dependencies, only seaborn is missing.
.venv/installed: pyproject.toml constraints.txt hatch_build.py fedkin/installation.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"fedkin needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	@echo "Setting up .venv; the first time takes a few minutes."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) hatchling editables setuptools wheel
	$(INSTALL) --no-build-isolation --editable '.[dev,encoders]' seaborn
	$(INSTALL) --no-deps flwr-datasets
	touch $@
