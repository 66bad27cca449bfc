// Expands a packed weight to f16, bf16 or f32.
#pragma once

#include "kernels/packed/units.cuh"
#include "kernels/packed_expand/unit.cuh"

namespace raddle::detail {

/// The coding is a constant here, since no load could pass a branch on it.
template <DType Type, const WeightCoding& Coding>
RADDLE_DEVICE void expand_weight(ExpandParams params) {
  static_cast<WeightCoding&>(params.sections) = Coding;
  visit_units(params.sections,
              [&](UnitPlace place, int thread) { UnitExpander<Type, DeviceMemory>(params, place, thread).run(); });
}

}  // namespace raddle::detail
