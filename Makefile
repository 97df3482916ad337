PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: run test test-outside demo check

run: $(READY)
	@$(BIN)/tendril serve

# Two workers a core, because a test that waits for a timer or a back-off leaves its core idle.
test: $(READY)
	$(BIN)/pytest -n 4 --dist worksteal -m "not outside"

# Against real outside programs: PostgreSQL, and servers from npm and PyPI, which the tests install themselves.
test-outside: $(READY)
	@$(BIN)/python -m tests.postgres || (apt-get update -qq && apt-get install -qq -y postgresql pgbouncer)
	@command -v npm >/dev/null || (apt-get update -qq && apt-get install -qq -y npm)
	$(BIN)/pytest -n 2 -m outside

demo: $(READY)
	@$(BIN)/python -m tests.demo

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("Tendril needs Python 3.11 or later. Try: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@
