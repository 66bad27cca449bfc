// One thread's piece of work: a tile of D, multiplied and then finished.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "src/plan/problem.hpp"

namespace raddle::detail::cpu {

/// The block of sums that stays in registers.
inline constexpr std::int64_t kMicroRows = 6;
inline constexpr std::int64_t kMicroColumns = 16;
/// How much of K is packed at a time.
inline constexpr std::int64_t kDepth = 256;

struct Tile {
  std::int64_t batch = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

/// Sum is float, or std::uint32_t for int8's wrapping sums.
template <class Sum>
struct Scratch {
  std::vector<Sum> a;     // strips of kMicroRows rows
  std::vector<Sum> b;     // strips of kMicroColumns columns
  std::vector<Sum> sums;  // row-major
  std::int64_t pitch = 0;
};

inline std::int64_t byte_offset(const Matrix& matrix, std::int64_t batch, std::int64_t row, std::int64_t column) {
  return (batch * matrix.batch_stride + row * matrix.row_stride + column * matrix.column_stride) *
         size_of(matrix.dtype);
}

/// Leaves the tile of A B in `scratch.sums`.
template <class Sum>
void multiply_tile(const Problem& problem, const Arguments& arguments, const Tile& tile, Scratch<Sum>& scratch);

/// Applies the epilogue to `scratch.sums` and writes the tile of D.
template <class Sum>
void finish_tile(const Problem& problem, const Arguments& arguments, const Tile& tile, const Scratch<Sum>& scratch);

}  // namespace raddle::detail::cpu
