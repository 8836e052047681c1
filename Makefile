PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test wheel-test

demo: .venv/installed
	$(BIN)/mbctl demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

wheel-test: .venv/installed
	.ci/wheel-test

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@
