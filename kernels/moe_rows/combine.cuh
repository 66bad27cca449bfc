// Each row of the target is a weighted sum of rows of the source, added in f32 in the order of their indices. As the
// last kernel of the forward pass, it also zeroes the rows of `kept` that no GEMM wrote.
//
// Contract: any strides are safe.
#pragma once

#include "kernels/moe_rows/token_walk.cuh"

namespace raddle::detail {

template <DType Type>
RADDLE_DEVICE void add_rows(const CombineParams& params, u32 row, u32 column, int count) {
  using Values = Vector8<Type>;
  constexpr int kInFlight = 16 / size_of(Type);
  float sums[kVectorWidth] = {};
  RADDLE_NO_UNROLL
  for (int first = 0; first < params.count; first += kInFlight) {
    int sources[kInFlight];
    load_sorted_rows<kInFlight>(params, row, first, sources);
    Values parts[kInFlight];
    float weights[kInFlight];
    RADDLE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (sources[i] >= 0) parts[i] = Values::load(params.source, {static_cast<u32>(sources[i]), column}, count);
      weights[i] = sources[i] >= 0 && params.weights != nullptr ? arch::load_global(params.weights + sources[i]) : 1;
    }
    RADDLE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      RADDLE_UNROLL
      for (int j = 0; j < kVectorWidth; ++j) sums[j] = arch::multiply_add(weights[i], parts[i][j], sums[j]);
    }
  }
  Values::rounded([&](int j) { return sums[j]; }).store(params.target, {row, column}, count);
}

template <DType Type>
RADDLE_DEVICE void combine(const CombineParams& params) {
  for_each_vector(params.rows, params.columns, [&](TileOrigin place, int count) {
    if (count > 0) add_rows<Type>(params, place.row, place.column, count);
  });
  if (params.kept.data == nullptr) return;
  const auto pairs = params.rows * static_cast<u32>(params.count);
  visit_vectors(static_cast<u32>(arch::load_global(params.kept_end)), pairs, params.kept_columns,
                [&](TileOrigin place, int count) { Vector8<Type>().store(params.kept, place, count); });
}

}  // namespace raddle::detail
