PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
OLDEST := .venv-oldest
PYTEST := -m pytest -q -n auto --maxprocesses 4 -rsfE
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock

.PHONY: demo test test-oldest lint benchmark lock

demo: .venv/.product
	$(BIN)/scalable-hc demo

test: .venv/.test
	$(BIN)/python $(PYTEST) $(TESTS)

# The suite on the lowest version that pyproject.toml allows of each library.
test-oldest: $(OLDEST)/.test
	$(OLDEST)/bin/python $(PYTEST) $(TESTS)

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
