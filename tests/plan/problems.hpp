// Problems for tests of the planner, which needs no memory.
#pragma once

#include <cstdint>

#include "src/ops/gemm/planner/planner.hpp"

namespace raddle::detail {

inline Matrix packed(DType type, std::int64_t rows, std::int64_t columns, bool row_major) {
  return {type, rows, columns, 1, rows == 1 ? 0 : row_major ? columns : 1, columns == 1 ? 0 : row_major ? 1 : rows};
}

/// `orders` has an r or a c for each of A, B and D.
inline Problem problem_of(std::int64_t m, std::int64_t n, std::int64_t k, const char* orders = "rcr",
                          DType input = DType::bf16) {
  return {packed(input, m, k, orders[0] == 'r'), packed(input, k, n, orders[1] == 'r'),
          packed(input == DType::i8 ? DType::i32 : input, m, n, orders[2] == 'r')};
}

inline const Gpu& h100() { return reference_gpu(90); }

}  // namespace raddle::detail
