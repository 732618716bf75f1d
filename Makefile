PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-quick lint docs bench

# With NVIDIA's libraries: make install GPU=1
install: .venv/.installed $(if $(filter-out 0,$(GPU)),.venv/.gpu-installed)

.venv/.installed: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.gpu-installed: .venv/.installed
	$(BIN)/pip install --quiet --editable ".[gpu]"
	touch $@

.venv/.dev-installed: .venv/.installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/.peers-installed: .venv/.dev-installed
	$(BIN)/pip install --quiet --editable ".[peers]"
	touch $@

demo: .venv/.installed
	$(BIN)/bert-tf demo --output_dir=demo_output

test: .venv/.dev-installed
	$(BIN)/pytest --numprocesses=2 --dist=worksteal

test-quick: .venv/.dev-installed
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m "not slow"

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed
	$(BIN)/python docs/write_options.py

# All benchmarks, or some: make bench ONLY="fine-tune-tiny predict"
bench: .venv/.peers-installed
	$(BIN)/python -m benchmarks $(ONLY)
