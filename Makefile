PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs bench

demo: $(VENV)/base
	$(BIN)/textknn index corpora/spam --db demo.db
	$(BIN)/textknn classify corpora/unlabelled/spam/prize.txt --db demo.db --explain

test: $(VENV)/with-test
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/base
	$(BIN)/python docs/generate.py

# make bench ARGS="FOLDER [NAME ...]"
bench: $(VENV)/with-bench
	$(BIN)/python benchmarks/compare.py $(ARGS)

$(VENV)/base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/with-%: $(VENV)/base
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
