# The Python of .python-version if there is one, or else python3. Asked outside this folder, since
# pyenv would refuse every name while the version that the file gives is missing.
PYTHON ?= $(shell cd / && for name in python$(shell cat .python-version) python3; do \
	$$name -c 'import sys; print(sys.executable)' 2>/dev/null && break; done)
PEER_PYTHON ?= 3.13
BIN := .venv/bin
UV := $(BIN)/uv --quiet
INSTALL := $(UV) pip install --python $(BIN)/python --constraint requirements.lock
LOCK := $(UV) pip compile --upgrade --no-header --no-annotate

.PHONY: demo test azurite lint benchmark peers lock

demo: .venv/.product
	$(BIN)/scalable-hc demo

# Each test process has a core, so idle BLAS threads would only spin beside the others.
test: .venv/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal \
		-rsfE $(TESTS)

# Azure's emulator, without which its tests are skipped. Needs Node.js.
azurite:
	npm ci --silent --engine-strict --ignore-scripts --no-audit --no-fund --prefix tests/azurite

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/.test peers
	$(BIN)/python -m benchmarks $(SUITES)

peers: .venv/.peers

lock: $(BIN)/uv
	$(LOCK) pyproject.toml --all-extras --universal --output-file requirements.lock
	$(LOCK) --group peers --python-version $(PEER_PYTHON) --output-file benchmarks/peers/requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.product: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.test: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[test]'
	touch $@ .venv/.product

.venv/.peers: benchmarks/peers/requirements.lock | $(BIN)/uv
	$(UV) venv --clear --no-project --python $(PEER_PYTHON) .venv/peers
	$(UV) pip install --python .venv/peers --requirement $<
	touch $@
