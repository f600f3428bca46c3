PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock

.PHONY: demo test lint benchmark lock

demo: .venv/.product
	$(BIN)/scalable-hc demo

test: .venv/.test
	$(BIN)/pytest -q -n auto --maxprocesses 4 -rsfE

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
