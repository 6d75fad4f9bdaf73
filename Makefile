PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/engine demo

test: install
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The speed figures of docs/benchmarks.md, which says where the data goes. Run it on an idle machine.
bench: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python -m benchmarks.numerics.eigenpairs small large
	for part in peers charts growth; do $(BIN)/python -m benchmarks.numerics.operators $$part || exit; done
	for name in ingest.reading ingest.throughput ingest.range_maps store.throughput store.scaling training.streaming \
		training.layers training.step numerics.zoomout commands.matching commands.startup commands.growth gpu; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done
	$(BIN)/python -m benchmarks.accuracy.forest cost
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.numerics.scoring
