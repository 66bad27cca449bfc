// One thread's piece of work: a tile of D, multiplied and then finished.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "src/core/convert.hpp"
#include "src/ops/gemm/cpu/loops.hpp"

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

/// Acc is double for f64 and exact f32, and float for narrower types. For int8 it is std::uint32_t or, where that could
/// wrap, double, which holds any such sum exactly.
template <class Acc>
struct Scratch {
  std::vector<Acc> a;     // strips of kMicroRows rows
  std::vector<Acc> b;     // strips of kMicroColumns columns
  std::vector<Acc> sums;  // row-major
  std::int64_t ld = 0;
  std::vector<Acc> scaled{};  // under block scaling, the blocks so far
  std::uint32_t amax = 0;     // the bits of the largest magnitude in D so far
};

/// The product of the scales of an element of D, for a block of K.
inline float scale_at(const Problem& problem, const Arguments& arguments, std::int64_t batch, std::int64_t row,
                      std::int64_t column, std::int64_t block) {
  const auto read = [&](const void* data, const ScaleMatrix& scales, std::int64_t index) {
    return read_as<float>(static_cast<const std::byte*>(data) +
                          scales.matrix.byte_offset(batch, index / std::max(scales.block, 1), block));
  };
  return read(arguments[Buffer::a_scales].address, problem.fp8.a, row) *
         read(arguments[Buffer::b_scales].address, problem.fp8.b, column);
}

/// Leaves the tile of A B in `scratch.sums`.
template <class Acc>
void multiply_tile(const Problem& problem, const Arguments& arguments, const Tile& tile, Scratch<Acc>& scratch);

/// Applies the epilogue to `scratch.sums` and writes the tile of D.
template <class Acc>
void finish_tile(const Problem& problem, const Arguments& arguments, const Tile& tile, Scratch<Acc>& scratch);

}  // namespace raddle::detail::cpu
