# Shortcuts around CMake. Each does all the set-up it needs.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTHON ?= python3
VENV ?= .venv
# The problem that `make run` verifies and times.
M ?= 2048
N ?= 2048
K ?= 2048

# A build folder keeps the generator that it was made with.
GENERATOR = $$(test -f $(BUILD)/CMakeCache.txt || ! command -v ninja >/dev/null || echo -GNinja)
SOURCES = $(shell find benchmarks cli examples include kernels python src tests -name '*.[ch]pp' -o -name '*.cuh' -o -name '*.cu')
# What to compile while the Python packages download.
ALONGSIDE = raddle_cli

.PHONY: build configure run python test test-python memcheck lint lint-python format clean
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
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet 'pip>=25.1'
	$(VENV)/bin/python -m pip install --quiet --no-compile --group dev
	@touch $@

# The package, in $(BUILD)/python/site, on the library that `build` makes. PyTorch downloads while that compiles.
python: configure
	@$(MAKE) $(VENV)/installed & download=$$!; \
	  cmake --build $(BUILD) --parallel $(JOBS) --target $(ALONGSIDE); built=$$?; \
	  wait $$download && exit $$built
	cmake -B $(BUILD) -S . -DRADDLE_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
	cmake --build $(BUILD) --parallel $(JOBS) --target _native

test: ALONGSIDE = all
test: test-python build
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error

test-python: python
	PYTHONPATH=$(abspath $(BUILD))/python/site $(VENV)/bin/python -m pytest -q -n $(JOBS) --maxprocesses 12

# Needs a GPU.
memcheck: build
	compute-sanitizer --tool memcheck --error-exitcode 1 $(BUILD)/bin/contract_tests --gtest_filter='Cuda/Edge.*'

lint-python: $(VENV)/installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

lint: configure lint-python
	@scripts/install-packages lint
	@echo clang-format && clang-format --dry-run --Werror $(SOURCES)
	run-clang-tidy -p $(BUILD) -j $(JOBS) -quiet '^$(CURDIR)/(benchmarks|cli|examples|python|src|tests)/'

format: $(VENV)/installed
	@scripts/install-packages lint
	@clang-format -i $(SOURCES)
	$(VENV)/bin/ruff format

clean:
	rm -rf $(BUILD)
