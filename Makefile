PYTHON ?= python3
BIN := .venv/bin
ENGINES := .venv/engines

# The tests start many processes, each of which would otherwise compile torch's Python anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: browse run test test-slow test-gpu test-engines lint

run: .venv/installed
	$(BIN)/streamlit run app.py

# The dashboard on saved runs, without the gigabytes that measuring needs.
browse: .venv/installed-browse
	$(BIN)/streamlit run app.py

# glibc then keeps freed tensors' memory, and the checker's tests take a tenth less time.
test: export MALLOC_MMAP_THRESHOLD_ = 268435456
test: export MALLOC_TRIM_THRESHOLD_ = 268435456

# One process more than there are cores, since many tests wait for a worker or a browser.
test: .venv/installed-dev
	$(BIN)/pytest -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --maxprocesses 4 --dist worksteal -m 'not gpu and not slow'

test-slow: .venv/installed-dev
	$(BIN)/pytest -m 'slow and not gpu'

# One at a time, since they time kernels and count the card's processes.
test-gpu: .venv/installed-dev
	$(BIN)/pytest -m gpu

# Our settings, through the real vLLM and SGLang. It needs no GPU, but 8 GB of disk.
# Before that, every checked family of models, against transformers' own.
test-engines: .venv/installed-dev $(ENGINES)/installed
	ATTNCORE_ALL_FAMILIES=1 $(BIN)/pytest tests/models/test_families.py
	ATTNCORE_ENGINES_PYTHON=$(abspath $(ENGINES))/bin/python $(BIN)/pytest tests/engines

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "attncore needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed-browse: requirements.txt pyproject.toml | $(BIN)/pip
	sed '/^# Only for measuring/,$$d' requirements.txt > .venv/browse.txt
	$(BIN)/pip install -r .venv/browse.txt
	$(BIN)/pip install --no-deps -e .
	touch $@

# No newer torch has been tried on a GPU.
.venv/installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e . 'torch<2.15'
	touch $@

# uv unpacks torch's CUDA libraries in a quarter of the time that pip takes.
.venv/installed-dev: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install uv
	$(BIN)/uv pip install --python $(BIN)/python -e '.[dev]'
	touch $@ .venv/installed

# SGLang's parser and selector run on vLLM's packages, with gguf. Its own kernels are left out.
$(ENGINES)/installed: Makefile pyproject.toml | .venv/installed-dev
	$(PYTHON) -m venv $(ENGINES)
	$(BIN)/uv pip install --python $(ENGINES)/bin/python vllm==0.36.0 gguf
	$(BIN)/uv pip install --python $(ENGINES)/bin/python --no-deps sglang==1.0.1 -e .
	touch $@
