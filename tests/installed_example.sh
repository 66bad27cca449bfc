#!/bin/sh
# Usage: installed_example.sh SOURCE BUILD
# Installs the library, then builds and runs a copy of examples/ against it, all outside the checkout.
# Of the shipped kernels, it installs one.
set -eu
source_directory=$1
build_directory=$2
cmake=${CMAKE:-cmake}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$cmake" --install "$build_directory" --prefix "$scratch/staged" --component library >/dev/null
RADDLE_PRECOMPILE=0 "$cmake" --install "$build_directory" --prefix "$scratch/staged" --component kernels >/dev/null
test -z "$(find "$scratch/staged" -name '*.kernel')"
RADDLE_PRECOMPILE=cluster_probe "$cmake" --install "$build_directory" --prefix "$scratch/staged" --component kernels
mv "$scratch/staged" "$scratch/prefix" # an installed copy may be moved
if grep -rE 'fmt|nlohmann|include *[<"](cuda|src/|kernels/)' "$scratch/prefix" --include='*.cmake' --include='*.hpp'; then
  echo "The installed package names a private dependency." >&2
  exit 1
fi
printf '#include <raddle/raddle.hpp>\n#include <raddle/layout/layout.hpp>\n' |
  "${CXX:-g++}" -std=c++20 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -I "$scratch/prefix/include" -x c++ -

cp -R "$source_directory/examples" "$scratch/examples"
cat >>"$scratch/examples/CMakeLists.txt" <<END
add_executable(shipped_kernel "$source_directory/tests/shipped_kernel.cpp")
target_include_directories(shipped_kernel PRIVATE "$source_directory")
target_link_libraries(shipped_kernel PRIVATE raddle::raddle)
END
"$cmake" -S "$scratch/examples" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/prefix"
"$cmake" --build "$scratch/build"
RADDLE_CACHE_DIR="$scratch/cache" "$scratch/build/linear_layer"
RADDLE_NVRTC=/nowhere RADDLE_CACHE_DIR="$scratch/unused" "$scratch/build/shipped_kernel"
