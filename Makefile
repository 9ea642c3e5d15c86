PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH := .venv-bench
# The real chat clients need Node 22. Without it, their tests are skipped.
CLIENTS := tests/server/clients
HAS_NODE := $(shell node -p 'parseInt(process.versions.node) >= 22 || ""' 2>/dev/null)

.PHONY: demo test lint docs simulate bench

demo: $(VENV)/.base
	$(BIN)/stepgraph demo

test: $(VENV)/.dev $(if $(HAS_NODE),$(CLIENTS)/node_modules)
	$(BIN)/pytest -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Random graphs, operations and crashes. To see one seed again: make simulate SEEDS=1 ARGS="--first 4711"
SEEDS ?= 1000
simulate: $(VENV)/.dev
	$(BIN)/python -m tests.simulation --seeds $(SEEDS) $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/python docs/build_site.py

# For less: make bench ARGS="--only rounds"
bench: $(BENCH)/.ready
	$(BENCH)/bin/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ $(VENV)/.base

$(CLIENTS)/node_modules: $(CLIENTS)/package.json
	cd $(CLIENTS) && npm install --silent --no-package-lock --no-audit --no-fund
	touch $@

$(BENCH)/.ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/python -m pip install -q -e '.[server,postgres]' -r benchmarks/requirements.txt
	touch $@
