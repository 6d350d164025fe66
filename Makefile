PYTHON ?= python$(shell cat .python-version)
PIP = -m pip install --quiet --constraint constraints.txt

.PHONY: quickstart test test-slow test-gpu benchmark-gpu test-wheel lint

quickstart: .venv/installed
	.venv/bin/cdnet train --config=quickstart

test: .venv-dev/installed
	JAX_PLATFORMS=cpu .venv-dev/bin/pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv-dev/installed
	JAX_PLATFORMS=cpu .venv-dev/bin/pytest -n 2 --dist loadfile -m slow

# These two install nothing, so that they run offline. PYTHON must have what they need.
test-gpu:
	JAX_PLATFORMS=cuda,cpu XLA_PYTHON_CLIENT_PREALLOCATE=false \
	XLA_FLAGS=--xla_gpu_exclude_nondeterministic_ops=true $(PYTHON) -m pytest -n 8 \
		tests/test_device.py tests/models/test_hopper.py

benchmark-gpu:
	PYTHONPATH=$(CURDIR):$$PYTHONPATH $(PYTHON) benchmarks/run.py gpu --batches 32 256

test-wheel:
	PYTHON=$(PYTHON) tests/wheel.sh

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) --editable .
	touch $@

.venv-dev/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv-dev
	.venv-dev/bin/python $(PIP) --editable ".[dev]"
	touch $@
