# Every target sets up what it needs in .venv, so a fresh machine needs only Python 3.11 or later.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: test test-all demo lint bench fuzz

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -m "not thorough" $(ARGS)

test-all: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 $(ARGS)

demo: $(VENV)/.installed-demo
	$(BIN)/python examples/demo.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/run.py $(ARGS)

# For example: make fuzz ARGS="--count 20000 --seed 1". Failing programs go to build/fuzz.
fuzz: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp per extra, renewed when the dependencies change.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
