PYTHON ?= python3
BIN := .venv/bin
RESULTS ?= results
# The builds of some source packages call the first python3 on the PATH.
INSTALL := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip install --quiet --no-compile --constraint requirements.txt --editable
# On all cores and without the libraries' own tests, which takes a fraction of pip's time.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j0 -x '/tests/' .venv/lib mlbench plugins || true

.PHONY: run test benchmark studies reference

run: .venv/installed
	$(BIN)/mlbench run
	$(BIN)/mlbench report --study default

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy & $(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup; status=$$?; wait $$! && exit $$status

benchmark: .venv/installed-benchmark
	$(BIN)/python benchmarks/speed.py

studies: .venv/installed
	$(BIN)/python benchmarks/shipped_studies.py

# Packs a finished `mlbench run study=standard --results $(RESULTS)`.
reference: .venv/installed
	$(BIN)/python benchmarks/pack_reference.py --results $(RESULTS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "mlbench needs Python 3.15 or newer: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.txt | $(BIN)/python
	@echo "Installing mlbench into .venv. This takes a minute or two, once."
	$(INSTALL) .
	@$(COMPILE)
	@touch $@

.venv/installed-%: pyproject.toml requirements.txt | $(BIN)/python
	$(INSTALL) ".[dask,pacmap,phate,tsne,umap,$*]"
	@$(COMPILE)
	@touch $@ .venv/installed
