# Every target sets up what it needs in .venv, so a fresh machine needs only Python 3.11 or later.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# The real CuPy and NVRTC need no GPU to check the stand-in and the kernels. They stay off the import path.
WHEEL := $(if $(filter Linux,$(shell uname)),$(VENV)/cupy-wheel)
CUDA ?= 12
GPU := $(VENV)/cuda$(CUDA)
PACKAGES := $(VENV)/packages

.PHONY: test test-all test-oldest test-packages demo lint docs notebooks bench fuzz test-gpu bench-gpu

test: $(VENV)/.installed-dev $(WHEEL)
	$(BIN)/python -m pytest -n 2 --one-in 32 $(ARGS)

test-all: $(VENV)/.installed-dev $(WHEEL)
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The oldest releases that pyproject.toml allows. They need Python 3.11 or 3.12.
test-oldest:
	$(MAKE) test VENV=$(VENV)/oldest PINS='"numpy==2.0.*" "gast==0.6.*" "llvmlite==0.45.*" "numba==0.62.*" "scipy==1.13.1"'

# Calls into other people's packages. For example: make test-packages ARGS="pvlib --checks grad,second,forward".
test-packages: $(PACKAGES)/.installed
	$(PACKAGES)/bin/python tests/packages/run.py $(ARGS)

demo: $(VENV)/.installed-demo
	$(BIN)/python examples/demo.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The site goes to build/site.
docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build --strict

# Renews the outputs that are committed with the notebooks.
notebooks: $(VENV)/.installed-dev
	RENEW_SNAPSHOTS=1 $(BIN)/python -m pytest tests/test_notebooks.py $(ARGS)

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/run.py $(ARGS)

# For example: make fuzz ARGS="--count 20000 --seed 1". Failing programs go to build/fuzz.
fuzz: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

# These two need a GPU. Add CUDA=13 for that toolkit.
test-gpu: $(GPU)/.installed
	$(GPU)/bin/python -m pytest -n 8 --one-in 80 -o pythonpath="tests/support benchmarks examples" \
		tests/gpu tests/codegen/test_device.py tests/driver/modes/test_on_device.py tests/nn/test_golden.py $(ARGS)

bench-gpu: $(GPU)/.installed
	$(GPU)/bin/python -m pip install --quiet --disable-pip-version-check torch "jax[cuda$(CUDA)]"
	$(GPU)/bin/python benchmarks/gpu.py $(ARGS)

$(VENV)/cupy-wheel: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --target $@ \
		cupy-cuda12x==14.2.0 nvidia-cuda-nvrtc-cu12 cuda-pathfinder

$(GPU)/.installed: pyproject.toml
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[cuda$(CUDA),jit,scipy]" \
		"cupy-cuda$(CUDA)x[ctk]" pytest pytest-xdist
	touch $@

$(PACKAGES)/.installed: pyproject.toml tests/packages/requirements.txt
	$(PYTHON) -m venv $(PACKAGES)
	$(PACKAGES)/bin/python -m pip install --quiet --disable-pip-version-check --editable . \
		--requirement tests/packages/requirements.txt
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp per extra, renewed when the dependencies change.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable ".[$*]" $(PINS)
	touch $@
