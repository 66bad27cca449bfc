// How a kernel's parameters refer to memory. Strides count elements, and those of a matrix that the batch shares are 0.
#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail {

template <class Void>
struct Strided {
  Void* data = nullptr;
  i64 row_stride = 0;
  i64 column_stride = 0;
  i64 batch_stride = 0;
};

template <class Real>
struct BasicScalarParam {
  const Real* address = nullptr;  // if null, `value` counts
  Real value = 0;
};
using ScalarParam = BasicScalarParam<float>;

/// int32 or int64.
struct Integers {
  Strided<const void> matrix;
  bool wide = false;
};

/// f16, bf16 or f32.
template <class Void>
struct Reals {
  Strided<Void> matrix;
  DType type = DType::f32;
};

/// The first element of a tile of D. Unsigned, since a tile past the edge of the largest matrix lies beyond 2^31.
struct TileOrigin {
  u32 row = 0;
  u32 column = 0;
  int batch = 0;
  u32 column_end = 0;  // where D ends or, if N is dynamic, the next one begins
  u32 row_end = 0;     // of the group, if its tokens run along M

  [[nodiscard]] constexpr TileOrigin moved(int rows, int columns) const {
    return {row + static_cast<u32>(rows), column + static_cast<u32>(columns), batch, column_end, row_end};
  }
  /// Of a tile whose tokens run along M: those from here on.
  [[nodiscard]] constexpr int rows() const { return static_cast<int>(row_end - row); }
  /// Of a dynamic-N tile: those from here on.
  [[nodiscard]] constexpr int columns() const { return static_cast<int>(column_end - column); }
};

}  // namespace raddle::detail
