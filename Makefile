# Shortcuts around CMake. Each does all the set-up it needs.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTHON ?= python3
VENV ?= .venv
# `make test-latest` has an environment of its own, on the newest Python that it finds unless this names one.
LATEST_VENV ?= .venv-latest
LATEST_PYTHON ?=
DOCS_VENV ?= $(BUILD)/docs/venv
# The problem that `make run` verifies and times.
M ?= 2048
N ?= 2048
K ?= 2048

# A build folder keeps the generator that it was made with.
GENERATOR = $$(test -f $(BUILD)/CMakeCache.txt || ! command -v ninja >/dev/null || echo -GNinja)
SOURCES = $(shell find benchmarks cli examples include kernels python src tests tools -name '*.[ch]pp' -o -name '*.cuh' -o -name '*.cu')
# What to compile while the Python packages download.
ALONGSIDE = raddle_cli
SITE = $(abspath $(BUILD))/python/site
SECOND_SITE = $(abspath $(VENV))/second-transformers
OLDEST_NVRTC = $(abspath $(VENV))/oldest-nvrtc
MAKERS_SITE = $(abspath $(VENV))/checkpoint-makers
CHECKPOINTS = $(abspath $(BUILD))/checkpoints
SECOND_RELEASE = $(shell sed -n 's/^second-transformers = .*==\([0-9.]*\).*/\1/p' pyproject.toml)
# uv unpacks PyTorch in a third of pip's time. It takes the system's certificates, and pip's index if that is set.
INSTALL = UV_NATIVE_TLS=1 UV_HTTP_TIMEOUT=180 $(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python \
  $$($(VENV)/bin/python -m pip config list | sed -n 's/^[a-z:]*\.index-url=.\(.*\).$$/--default-index \1/p' | tail -1)
PYTEST = -m pytest -q -n $(JOBS) --maxprocesses 12

# Packages are installed without bytecode, since the tests import few of their modules. Those are compiled once, on use.
unexport PYTHONDONTWRITEBYTECODE
# Compilers and Python spend a tenth of their time on page faults, which huge pages spare them.
export GLIBC_TUNABLES ?= glibc.malloc.hugetlb=1
# The C++ and Python tests run many of the same kernels.
test-%: export RADDLE_CACHE_DIR ?= $(abspath $(BUILD))/kernel-cache
test-%: export RADDLE_TEST_CHECKPOINTS = $(CHECKPOINTS)

.PHONY: build configure run python checkpoints test test-cpp test-python test-latest memcheck docs lint lint-cpp lint-python format clean
.NOTPARALLEL:

build: configure
	cmake --build $(BUILD) --parallel $(JOBS)

configure:
	@scripts/install-packages build
	cmake -S . -B $(BUILD) $(GENERATOR) $(CMAKE_FLAGS)

run: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target raddle_cli
	$(BUILD)/bin/raddle profile --m=$(M) --n=$(N) --k=$(K)

$(VENV)/installed: pyproject.toml
	@scripts/install-packages python
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet 'uv>=0.9'
	$(INSTALL) --group dev
	rm -rf $(SECOND_SITE) $(OLDEST_NVRTC) $(MAKERS_SITE)
	$(INSTALL) --group second-transformers --target $(SECOND_SITE)
	$(INSTALL) --group oldest-nvrtc --target $(OLDEST_NVRTC)
	$(INSTALL) --group checkpoint-makers --no-deps --target $(MAKERS_SITE)
	@touch $@

# Small checkpoints for the tests, written by each format's own package. Only this command can import those.
checkpoints: $(CHECKPOINTS)/written
$(CHECKPOINTS)/written: $(VENV)/installed $(wildcard tests/python/checkpoint_makers/*.py)
	rm -rf $(CHECKPOINTS) && mkdir -p $(CHECKPOINTS)
	CUDA_VISIBLE_DEVICES= PYTHONPATH=$(MAKERS_SITE) $(VENV)/bin/python tests/python/checkpoint_makers $(CHECKPOINTS) \
	  >$(CHECKPOINTS)/log 2>&1 || { cat $(CHECKPOINTS)/log; exit 1; }
	@touch $@

# The package, in $(BUILD)/python/site, on the library that `build` makes. PyTorch downloads while that compiles.
python: configure
	@$(MAKE) $(VENV)/installed $(if $(filter all,$(ALONGSIDE)),checkpoints) & download=$$!; \
	  cmake --build $(BUILD) --parallel $(JOBS) --target $(ALONGSIDE); built=$$?; \
	  wait $$download && exit $$built
	cmake -B $(BUILD) -S . -DRADDLE_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
	cmake --build $(BUILD) --parallel $(JOBS) --target _native

test: ALONGSIDE = all
test: test-python test-cpp

test-cpp: build
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error

test-python: python checkpoints
	RADDLE_NVRTC=$(OLDEST_NVRTC)/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 $(BUILD)/bin/raddle kernels --check --arch=sm_90 \
	  --D=f32 --kernels='cooperative_128x64x64_1x1*_ab_,multistage_64x64x'
	PYTHONPATH=$(SITE) $(VENV)/bin/python $(PYTEST)
	export PYTHONPATH=$(SITE):$(SECOND_SITE) && \
	  $(VENV)/bin/python -c 'from transformers import __version__ as v; assert v == "$(SECOND_RELEASE)", f"imported {v}"' && \
	  $(VENV)/bin/python $(PYTEST) tests/python/test_transformers*.py

# The package is built as a user's pip builds it, apart from the main build.
test-latest: checkpoints
	@scripts/install-packages build python
	$(PYTHON) scripts/install_latest.py $(LATEST_VENV) --python='$(LATEST_PYTHON)'
	RADDLE_PRECOMPILE=0 $(LATEST_VENV)/bin/python -m pip install --quiet --no-deps --upgrade --target $(BUILD)/latest .
	PYTHONPATH=$(abspath $(BUILD))/latest $(LATEST_VENV)/bin/python $(PYTEST)

# Needs a GPU.
memcheck: build
	compute-sanitizer --tool memcheck --error-exitcode 1 $(BUILD)/bin/contract_tests --gtest_filter='Cuda/Edge.*'

# The site is made from the sources alone, so it needs neither the library nor PyTorch.
$(DOCS_VENV)/installed: pyproject.toml
	@scripts/install-packages python
	$(PYTHON) -m venv $(DOCS_VENV)
	$(DOCS_VENV)/bin/python -m pip install --quiet 'pip>=25.1'
	$(DOCS_VENV)/bin/python -m pip install --quiet --no-compile --group docs
	@touch $@

docs: $(DOCS_VENV)/installed
	@scripts/install-packages docs
	rm -rf $(BUILD)/docs/html
	$(DOCS_VENV)/bin/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs/site \
	  --doctree-dir $(BUILD)/docs/doctrees . $(BUILD)/docs/html
	@echo "Open $(BUILD)/docs/html/index.html"

lint-python: $(VENV)/installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

lint: lint-python lint-cpp

lint-cpp: configure
	@scripts/install-packages lint
	@echo clang-format && clang-format --dry-run --Werror $(SOURCES)
	$(PYTHON) scripts/tidy.py --jobs $(JOBS) $(BUILD)

format: $(VENV)/installed
	@scripts/install-packages lint
	@clang-format -i $(SOURCES)
	$(VENV)/bin/ruff format

clean:
	rm -rf $(BUILD)
