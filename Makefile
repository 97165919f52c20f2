PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint counts

demo: $(VENV)/.installed
	$(BIN)/python examples/draw_picture.py $(VENV)/picture.png
	$(BIN)/python examples/demo.py $(VENV)/picture.png

# Many tests start a process, which would compile all of its imports if no bytecode were kept.
test: $(VENV)/.installed-test
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 \
		$(BIN)/pytest -n 2 --dist loadfile $(if $(SLOW),,-m "not slow")

# mypy cannot follow the package-dir mapping, so it reads an installed copy.
lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build $(VENV)/typed
	$(BIN)/pip install --quiet --no-deps --target $(VENV)/typed .
	cd $(VENV)/typed && ../bin/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir ../mypy -p lead_jax

counts: $(VENV)/cuda
	JAX_PLATFORMS=cpu PYTHONPATH=$(VENV)/cuda $(BIN)/python benchmarks/h100_counts.py $(COUNTS)
	JAX_PLATFORMS=cpu $(BIN)/python benchmarks/host_counts.py

# The compiler has a folder of its own, or jax would look for a GPU in every other command.
$(VENV)/cuda: $(VENV)/.installed-test
	version=$$($(BIN)/python -c 'import jax; print(jax.__version__)') && \
		$(BIN)/pip install --quiet --no-compile --upgrade --target $@ \
		jax-cuda13-pjrt==$$version jax-cuda13-plugin==$$version nvidia-cuda-nvcc
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# lmms-eval comes without its dependencies, which serve its own models; `test` lists those it loads.
$(VENV)/.installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[test]'
	$(BIN)/pip install --quiet --no-compile --no-deps lmms-eval==0.7.3
	touch $@
