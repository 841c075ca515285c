PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs pictures bench clean

demo: .venv/base.installed
	$(BIN)/rackvet demo -o demo-report.html
	@echo "The same report as a page: demo-report.html"

test: .venv/test.installed
	@$(BIN)/python -m compileall -qq src plugins # the tests start rackvet hundreds of times
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile $(ARGS)

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(abspath $(BIN)):$$PATH" ansible-lint -q --offline --strict --profile production playbooks

docs: .venv/base.installed
	$(BIN)/python -m tests.support.manual > docs/checks.md

pictures: .venv/test.installed
	$(BIN)/python -m tests.support.pictures

bench: .venv/test.installed
	-@$(BIN)/python -m compileall -qq src plugins .venv/lib >/dev/null # as an install by pip leaves them
	$(BIN)/python -m benchmarks.scale $(ARGS)

clean:
	rm -rf .venv dist demo-report.html

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
