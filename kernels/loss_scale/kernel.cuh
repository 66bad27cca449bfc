// Multiplies each row of a matrix by a factor on the device, may add a multiple of a row of another, and rounds once.
//
// Contract: any strides are safe. The target is the source, or apart from it.
#pragma once

#include "kernels/lib/moe/row_walk.cuh"
#include "kernels/loss_scale/params.cuh"

namespace raddle::detail {

template <DType Source, DType Target, DType Addend>
RADDLE_DEVICE void scale_rows(const ScaleRowsParams& params) {
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  const auto factor_of = [&](u32 row) {
    return params.factors.data == nullptr ? 1 : arch::load_global(element_at<const float>(params.factors, {0, row}));
  };
  const bool adds = params.addends.data != nullptr;
  const bool in_place = params.source.data == params.target.data;
  if (in_place && !adds && params.factors.column_stride == 0 && factor_of(0) == 1) return;
  visit_vectors(0, params.rows, params.columns, [&](TileOrigin place, int count) {
    const auto values = Vector8<Source>::load(params.source, place, count);
    const float factor = factor_of(place.row);
    const int addend_row = adds ? arch::load_global(params.addend_rows + place.row) : -1;
    Vector8<Addend> addend;
    float addend_factor = 0;
    if (addend_row >= 0) {
      addend = Vector8<Addend>::load(params.addends, {static_cast<u32>(addend_row), place.column}, count);
      addend_factor = arch::load_global(params.addend_factors + place.row);
    }
    Vector8<Target>::rounded([&](int i) {
      return arch::multiply_add(addend_factor, addend[i], times_unless_zero(factor, values[i]));
    }).store(params.target, place, count);
  });
}

}  // namespace raddle::detail
