PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4
POSTGRES_VERSIONS ?= 14 15 16 17 18

# Modules are compiled as they are first imported, and that has to last.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-ui test lint matrix campaign benchmark lock

demo: $(INSTALLED)
	$(BIN)/backstay demo

demo-ui: $(INSTALLED)
	$(BIN)/backstay demo --ui

test: $(INSTALLED)
	$(PYTEST)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

matrix: $(INSTALLED)
	for version in $(POSTGRES_VERSIONS); do \
	  echo "PostgreSQL $$version"; \
	  TEST_POSTGRES_VERSION=$$version $(PYTEST) -q -m "postgres and not local_model and not browser" || exit 1; \
	done

campaign: $(INSTALLED)
	$(BIN)/python -m tests.campaign

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks

lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header \
	  --no-annotate pyproject.toml --output-file requirements.lock

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Backstay needs Python 3.11 or later. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@echo "Installing dependencies into .venv; this takes a minute or two, once."
	$(BIN)/pip install --quiet --quiet --no-deps --no-compile --requirement requirements.lock
	$(BIN)/pip install --quiet --quiet --no-deps --no-build-isolation --editable .
	touch $@
