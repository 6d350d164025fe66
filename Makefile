PYTHON ?= python3
PIP = -m pip install --quiet --constraint constraints.txt

.PHONY: quickstart test test-slow test-wheel lint

quickstart: .venv/installed
	.venv/bin/cdnet train --config=quickstart

test: .venv-dev/installed
	.venv-dev/bin/pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv-dev/installed
	.venv-dev/bin/pytest -m slow

test-wheel:
	PYTHON=$(PYTHON) tests/wheel.sh

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) --editable .
	touch $@

.venv-dev/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/python $(PIP) --editable ".[dev]"
	touch $@
