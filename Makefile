PYTHON ?= python3
VENV ?= .venv
GPU_EXTRAS ?= all,cuda13
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

GPU := $(VENV)/gpu
LOWEST := $(VENV)/lowest
LOWEST_TESTS := tests/stored tests/models/test_contract.py tests/taxi/test_taxi_job.py \
	tests/io/formats/test_csv.py tests/io/formats/test_formats.py tests/io/test_folders.py tests/io/test_web_input.py \
	tests/inputs/test_any_format.py tests/inputs/test_column_types.py tests/expressions \
	tests/pipeline/test_new_data.py tests/engine/test_tokens.py

.PHONY: run test test-lowest lint bench gpu slurm

run: $(VENV)/.base  ## make run INPUT='trips/*.parquet'
	$(BIN)/flagfall run taxi $(if $(INPUT),"$(INPUT)")

test: $(VENV)/.dev
	$(BIN)/python -m compileall -q lib  # once, and not in each of the many processes that the tests start
	$(BIN)/pytest -n 2 --dist worksteal

# Without torch, whose lowest release takes several GB, and so without the networks. One random table is enough.
test-lowest: $(VENV)/.lowest
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels $(LOWEST)/bin/pytest -n 2 --dist worksteal $(LOWEST_TESTS) \
		-k 'not network and not (stored and images) and not persistent and not same_schema_and_predictions[1-'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench  ## make bench ARGS='taxi.month --seeds 3'
	$(BIN)/python -m benchmarks $(ARGS)

# On a machine with an NVIDIA card. It needs no network once installed, and the timings follow a failed test.
gpu: $(VENV)/.gpu
	$(GPU)/bin/python -m compileall -q lib
	$(GPU)/bin/python -m pytest -m card -n 4; tests=$$?; \
		$(GPU)/bin/python -m benchmarks gpu --seeds 1 && exit $$tests

# Needs Slurm and MUNGE installed, but not running: Debian's slurm-wlm and munge.
slurm: $(VENV)/.jobqueue
	PATH="$(abspath $(BIN)):$$PATH" tools/one_node_slurm.sh python tools/check_slurm.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.jobqueue: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[all-cpu,$*]'
	touch $@

# Its own environment, because the builds of torch and XGBoost for CUDA replace those for the CPU.
$(VENV)/.gpu: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv --clear $(GPU)
	$(GPU)/bin/pip install --quiet --disable-pip-version-check --editable '.[$(GPU_EXTRAS)]' \
		greenlet hypothesis pandas pytest pytest-timeout pytest-xdist
	$(if $(FLAGFALL_DATA),,$(GPU)/bin/flagfall fetch boston california iris mnist mnist:test penguins titanic)
	touch $@

# Each dependency in pyproject.toml at its floor. The tests' own tools are the newest that fit beside them.
$(VENV)/.lowest: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct pyproject.toml \
		--extra xgboost --extra dask-ml --extra s3 --extra delta > $(LOWEST)/requirements.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --requirements $(LOWEST)/requirements.txt \
		--editable . hypothesis pandas pytest pytest-timeout pytest-xdist xarray
	touch $@
