PYTHON ?= python3
# pictologics, the fastest peer, needs Python 3.12.
PEER_PYTHON ?= python3.12
BIN := .venv/bin

.PHONY: demo test programs wheel lint benchmark benchmark-networks

demo: .venv/product
	$(BIN)/hepaflow demo

# Installing uses one core at a time, so the three that install go side by side.
test:
	$(MAKE) --jobs 3 lint wheel programs
	servers="$$(tests/fetch-programs.sh)" && PATH="$$PATH:$$servers" $(BIN)/pytest --numprocesses 4 --dist loadgroup

programs:
	tests/fetch-programs.sh

wheel:
	tests/check-install.sh $(PYTHON)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .cache/peers/ready
	servers="$$(tests/fetch-programs.sh)" && PATH="$$PATH:$$servers" .cache/peers/bin/python -m benchmarks $(ONLY)

benchmark-networks: .venv/tools
	for name in cnn detector demo segmenter; do $(BIN)/python -m benchmarks.$$name || exit 1; done

.venv/product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[gpu]"
	touch $@

.venv/tools: .venv/product
	$(BIN)/pip install --quiet --editable ".[dev,gpu,pyradiomics]"
	touch $@

.cache/peers/ready: pyproject.toml benchmarks/peers.txt
	$(PEER_PYTHON) -m venv .cache/peers
	.cache/peers/bin/pip install --quiet --editable . --requirement benchmarks/peers.txt
	touch $@
