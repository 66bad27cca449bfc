#!/bin/sh
# Usage: installed_example.sh SOURCE BUILD
# Installs the library, then builds and runs a copy of examples/ against it, all outside the checkout.
set -eu
source_directory=$1
build_directory=$2
cmake=${CMAKE:-cmake}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$cmake" --install "$build_directory" --prefix "$scratch/staged" --component library >/dev/null
mv "$scratch/staged" "$scratch/prefix" # an installed copy may be moved
if grep -rE 'fmt|nlohmann|include *[<"](cuda|src/|kernels/)' "$scratch/prefix" --include='*.cmake' --include='*.hpp'; then
  echo "The installed package names a private dependency." >&2
  exit 1
fi
printf '#include <raddle/raddle.hpp>\n#include <raddle/layout/layout.hpp>\n' |
  "${CXX:-g++}" -std=c++20 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -I "$scratch/prefix/include" -x c++ -

cp -R "$source_directory/examples" "$scratch/examples"
"$cmake" -S "$scratch/examples" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/prefix"
"$cmake" --build "$scratch/build"
RADDLE_CACHE_DIR="$scratch/cache" "$scratch/build/linear_layer"
