PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint

demo: $(VENV)/.bio
	$(BIN)/wf run pipelines/quickstart/pipeline.yaml
	@cat results/report/report.txt

test: $(VENV)/.test
	$(BIN)/pytest -n 3 --dist worksteal

test-slow: $(VENV)/.test
	$(BIN)/pytest -m slow

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One marker for each extra that has been installed.
$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
