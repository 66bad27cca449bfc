#pragma once

#include "kernels/lib/strided.cuh"

namespace raddle::detail {

struct ScaleRowsParams {
  Strided<const void> source;
  Strided<void> target;
  u32 rows = 0;
  u32 columns = 0;
  Strided<const void> factors;  // f32, in one row; without them, ones
  // If set, row r of the result also gets addend_factors[r] times row addend_rows[r] of `addends`, unless that is
  // negative.
  Strided<const void> addends;
  const int* addend_rows = nullptr;
  const float* addend_factors = nullptr;
};

/// A zero stays, even beside infinity or NaN: the gradient of an ignored token is zero, whatever comes in.
constexpr float times_unless_zero(float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }

}  // namespace raddle::detail
