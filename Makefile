# Shortcuts around CMake. Each does all the set-up it needs.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
# The problem that `make run` verifies and times.
M ?= 2048
N ?= 2048
K ?= 2048

# A build folder keeps the generator that it was made with.
GENERATOR = $$(test -f $(BUILD)/CMakeCache.txt || ! command -v ninja >/dev/null || echo -GNinja)
SOURCES = $(shell find cli examples include kernels python src tests -name '*.[ch]pp' -o -name '*.cuh' -o -name '*.cu')

.PHONY: build configure run test lint format clean

build: configure
	cmake --build $(BUILD) --parallel $(JOBS)

configure:
	@scripts/install-packages build
	cmake -S . -B $(BUILD) $(GENERATOR) $(CMAKE_FLAGS)

run: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target raddle_cli
	$(BUILD)/bin/raddle profile --m=$(M) --n=$(N) --k=$(K)

test: build
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error

lint: configure
	@scripts/install-packages lint
	@echo clang-format && clang-format --dry-run --Werror $(SOURCES)
	run-clang-tidy -p $(BUILD) -j $(JOBS) -quiet '^$(CURDIR)/(cli|src|tests)/'

format:
	@scripts/install-packages lint
	@clang-format -i $(SOURCES)

clean:
	rm -rf $(BUILD)
