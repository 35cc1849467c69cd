PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: run test lint bench gpu

run: $(VENV)/.base  ## make run INPUT='trips/*.parquet'
	$(BIN)/flagfall run taxi $(if $(INPUT),"$(INPUT)")

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench  ## make bench ARGS='taxi.month --seeds 3'
	$(BIN)/python -m benchmarks $(ARGS)

gpu: $(VENV)/.dev  ## on a machine with an NVIDIA card
	$(INSTALL) '.[cupy]'
	$(BIN)/python -m benchmarks.gpu
	$(BIN)/pytest tests/gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[all,$*]'
	touch $@
