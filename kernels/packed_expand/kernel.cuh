// Expands a packed weight to f16, bf16 or f32.
#pragma once

#include "kernels/packed/units.cuh"
#include "kernels/packed_expand/unit.cuh"

namespace raddle::detail {

template <DType Type>
RADDLE_DEVICE void expand_weight(const ExpandParams& params) {
  visit_units(params.sections,
              [&](UnitPlace place, int thread) { UnitExpander<Type, DeviceMemory>(params, place, thread).run(); });
}

}  // namespace raddle::detail
