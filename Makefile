PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install --quiet --disable-pip-version-check --no-compile
# pip compiles nothing, which is quicker, so Python must be free to cache the modules that it uses.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test kernels lint docs bench

demo: $(VENV)/base
	$(BIN)/textknn index corpora/spam --db demo.db
	$(BIN)/textknn classify corpora/unlabelled/spam/prize.txt --db demo.db --explain

# make test ARGS="tests/engine/search -k ties"
test: $(VENV)/with-test kernels
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# Fill the kernel cache first, so that the test processes do not each compile the same kernels.
kernels: $(VENV)/base
	$(BIN)/python -c 'import textknn; index = textknn.Index(); \
		index.add_documents(textknn.read("corpora/spam")); index.classify("prize", explain=True)'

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
	$(INSTALL) --editable .
	touch $@

$(VENV)/with-%: $(VENV)/base
	$(INSTALL) --editable ".[$*]"
	touch $@
