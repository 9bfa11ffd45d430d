# ONNX Runtime and Ray have no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# Many tests wait on a server, so two at a time are quicker even on two cores. Each worker has servers of its own.
PARALLEL ?= --numprocesses 2 --dist loadfile
# Slow, and mostly the same on any server. On Elasticsearch, the manual's examples cover their verbs.
OPENSEARCH_ONLY := examples released service training workers

.PHONY: demo test test-fast test-servers lint docs test-oldest

demo: .venv/.installed
	$(BIN)/splade-os demo

test: lint
	$(BIN)/pytest $(PARALLEL) -m "not assembled and not long"

# No server, and under a minute.
test-fast: .venv/.installed-dev
	$(BIN)/pytest -m "not server and not slow"

# Secured OpenSearch, its plugins and Elasticsearch, and then the runs with kills and restarts. Maven fetches those
# servers' parts once; without it, their tests skip.
test-servers: .venv/.installed-dev
	SPLADE_OS_TEST_SERVERS=elasticsearch:7.17.29 $(BIN)/pytest $(PARALLEL) -m "assembled or (each_server and not long)" \
		$(addprefix --ignore tests/,$(OPENSEARCH_ONLY))
	$(BIN)/pytest $(PARALLEL) --dist worksteal -m "long"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-dev
	$(BIN)/python -m tests.support.cli_reference
	$(BIN)/python -m tests.support.python_reference

# With each dependency at the lower bound that setup.cfg gives it. TESTS narrows the run.
test-oldest:
	$(PYTHON) -m venv .venv/oldest
	sed -nE 's/^ +([a-z0-9.-]+)>=([0-9.]+).*/\1==\2/p' setup.cfg > .venv/oldest/bounds.txt
	.venv/oldest/bin/pip install --quiet --constraint .venv/oldest/bounds.txt --editable '.[dev]'
	.venv/oldest/bin/pytest -m "not assembled" $(TESTS)

.venv/.installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	touch $@ .venv/.installed
