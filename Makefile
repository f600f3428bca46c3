PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
OLDEST := .venv-oldest
PYTEST := -m pytest -q -n auto --maxprocesses 4 -rsfE
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock

.PHONY: demo test test-oldest azurite lint benchmark lock

demo: .venv/.product
	$(BIN)/scalable-hc demo

test: .venv/.test
	$(BIN)/python $(PYTEST) $(TESTS)

# The suite on the lowest version that pyproject.toml allows of each library.
test-oldest: $(OLDEST)/.test
	$(OLDEST)/bin/python $(PYTEST) $(TESTS)

# Azure's emulator, without which its tests are skipped. Needs npm.
azurite: | $(BIN)/python
	npm install --silent --ignore-scripts --no-audit --no-fund --prefix .venv/azurite \
		--before 2027-01-04 azurite@3.35.0

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/.test
	$(BIN)/python -m benchmarks $(SUITES)

# Needs uv.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.test: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[test]'
	touch $@ .venv/.product

# pip cannot choose the lowest versions, and uv can.
$(OLDEST)/.test: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
		--editable '.[test]'
	touch $@
