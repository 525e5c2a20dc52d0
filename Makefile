PYTHON ?= python3
BIN := .venv/bin
# glibc then keeps freed memory. Mapping it anew for every tensor is slow in a virtual machine.
MALLOC := MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=2000000000
PYTEST := $(MALLOC) $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-all lint benchmarks wheel

demo: .venv/installed
	$(BIN)/raysearch demo

test: .venv/installed-dev
	$(PYTEST) -m 'not cluster and not slow and not exhaustive'

test-all: .venv/installed-dev
	$(PYTEST) -m '$(ONLY)'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/installed-dev
	$(BIN)/python -m benchmarks

wheel:
	rm -f dist/raysearch-*.whl
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist .

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
