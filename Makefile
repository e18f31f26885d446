PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
UV := $(BIN)/uv

# Many container images set this. Each Airflow task and each test's child process would then compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench bench-quick docs site help install run ui test test-quick test-pinned lint format lock

help:  ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-11s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(VENV)/installed  ## Install the project into .venv, at the versions pinned in requirements.txt

# Compiled bytecode, or every Airflow task would start several times slower.
$(VENV)/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("speech-etl needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(UV) || ($(PYTHON) -m venv $(VENV) && $(BIN)/python -m pip install --quiet uv)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -c requirements.txt -e ".[all]"
	touch $@

# All the rest of requirements.txt, which only tests and tools need. Most of it is never imported.
$(VENV)/installed-dev: $(VENV)/installed
	$(UV) pip install --quiet --python $(BIN)/python -r requirements.txt
	touch $@

run: install  ## Run the DAG on a sample corpus, through to a trained model
	$(BIN)/speech-etl demo

ui: install  ## Start Airflow with its UI on the sample corpus; PORT=8080
	$(BIN)/python scripts/ui.py --port $(or $(PORT),8080)

# Two workers keep two cores busy, so a library's own threads would only spin.
test: $(VENV)/installed-dev  ## Run every test; set SPEECH_ETL_TEST_DATA to include those on real speech
	OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup -ra $(ARGS)

test-quick:  ## Run the tests of the core that are not slow, for use between commits
	$(MAKE) test ARGS='-m "not slow" $(ARGS)'

test-pinned: $(VENV)/installed-dev  ## Run the tests of storage, filters and checks on the older libraries that Airflow pins
	$(UV) pip install --quiet --python $(BIN)/python --no-deps --target $(VENV)/pinned -r tests/airflow-pins.txt
	PYTHONPATH=$(abspath $(VENV))/pinned $(MAKE) test ARGS='tests/storage tests/test_filters.py tests/checks tests/maintenance/test_taking_out.py'

lint: $(VENV)/installed-dev  ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/installed-dev  ## Reformat the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: install  ## Write the manual's tables of settings, commands and checks from the code
	$(BIN)/python scripts/make_reference.py

site: $(VENV)/installed-dev  ## Build the manual as a site with search, in build/site; a broken link fails it
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lock:  ## Bring requirements.txt in line with pyproject.toml; ARGS=--upgrade moves the pins
	$(UV) pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.txt $(ARGS)

bench: $(VENV)/installed-dev .venv-peers/installed  ## Measure against the peers; needs SPEECH_ETL_TEST_DATA. ARGS picks parts
	$(UV) pip install --quiet --python $(BIN)/python -c benchmarks/peers.txt torch
	$(BIN)/python -m benchmarks $(ARGS)

bench-quick:  ## Measure the headline ratios, in about ten minutes
	$(MAKE) bench ARGS='kernels flac loader --quick $(ARGS)'

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -r benchmarks/peers.txt
	touch $@
