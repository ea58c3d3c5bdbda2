PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXAMPLE := bids_examples/simulated

.PHONY: demo test lint

demo: $(VENV)/.installed $(EXAMPLE)/dataset_description.json
	$(BIN)/dfnc-nipype $(EXAMPLE) $(EXAMPLE)-dfnc group --contrast group

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(EXAMPLE)/dataset_description.json: | $(VENV)/.installed
	$(BIN)/python -m dfnc_nipype.example $(EXAMPLE)

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.installed
