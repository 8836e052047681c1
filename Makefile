PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test wheel-test

demo: .venv/ready
	$(BIN)/mbctl demo

test: .venv/ready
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

# numba does not notice that a cached kernel calls one whose file has changed.
.venv/ready: .venv/installed $(shell grep -rlE '^@(kernel|lean|intrinsic)' mbctl --include='*.py')
	find mbctl -name '*.nb[ic]' -delete
	touch $@
