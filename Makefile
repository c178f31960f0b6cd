PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
BIN = $(VENV)/bin

.PHONY: demo docs test test-karush test-sklearn lint

demo: $(VENV)/.installed-all
	$(BIN)/python examples/demo.py

test: test-karush test-sklearn

test-karush: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

# scikit-learn's own SVM tests on karush's classes. They do not treat warnings as errors.
test-sklearn: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/python -m pytest -q -o pythonpath=tests -p sklearn_suite -o filterwarnings=ignore \
		--pyargs sklearn.svm.tests

# The manual as a site, from the Markdown pages and the docstrings. Open site/index.html.
docs: $(VENV)/.installed-docs
	rm -rf site docs/generated
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs . site
	cp site/README.html site/index.html

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@
