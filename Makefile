# Each target does its own set-up in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Installed first and by itself, so that no other package picks a larger build of it.
TORCH := torch==2.13.0

.PHONY: demo test lint bench matrix screenshots

.venv/demo-ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable '.[demo]'
	touch $@

.venv/dev-ready: .venv/demo-ready
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/tools-ready: .venv/dev-ready
	$(BIN)/pip install --quiet nvitop pystack uv
	touch $@

# Exit statuses 3 and 4 are the verdicts that the demo is there to show.
demo: .venv/demo-ready
	$(BIN)/gputop-dist demo $(SCENARIO) || test $$? -gt 2

test: .venv/dev-ready
	$(BIN)/pytest

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/tools-ready
	$(BIN)/python -m compileall -q gputop_dist  # as pip has done for the other tools
	$(BIN)/python -m scripts.bench.local
	$(BIN)/python -m scripts.bench.generated

matrix: .venv/tools-ready
	$(BIN)/python -m scripts.matrix

screenshots: .venv/dev-ready
	$(BIN)/python -m scripts.screenshots
