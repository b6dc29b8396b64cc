PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all test-slow lint bench

demo: $(VENV)/.bio
	$(BIN)/wf run pipelines/quickstart/pipeline.yaml
	@cat results/report/report.txt

test: $(VENV)/.test
	$(BIN)/pytest -n 3 --dist worksteal -m 'not slow and not full'

test-all: test
	$(BIN)/pytest -n 3 --dist worksteal -m 'full and not slow'

test-slow: $(VENV)/.test
	$(BIN)/pytest -m slow

# The peers get an environment of their own.
bench: $(VENV)/.bio $(VENV)/.wdl $(VENV)/peers/bin/doit
	$(BIN)/python benchmarks/bench.py --peers $(VENV)/peers/bin

$(VENV)/peers/bin/doit: | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/peers
	$(VENV)/peers/bin/pip install --quiet snakemake doit miniwdl psutil

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One marker for each extra that has been installed. Installing also compiles the observer.
$(VENV)/.%: pyproject.toml hatch_build.py $(wildcard steps/observing/native/*.[ch]) | $(BIN)/pip
	$(BIN)/pip install --quiet --use-pep517 --editable '.[$*]'
	$(BIN)/python -m compileall -q workflow schedulers steps
	@touch $@
