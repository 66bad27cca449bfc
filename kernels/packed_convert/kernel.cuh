// Packs a weight's parts, or unpacks them again.
#pragma once

#include "kernels/packed/units.cuh"
#include "kernels/packed_convert/unit.cuh"

namespace raddle::detail {

template <bool Packs>
RADDLE_DEVICE void convert_weight(const ConvertParams<Packs>& params) {
  visit_units(params.sections,
              [&](UnitPlace place, int thread) { UnitConverter<Packs, DeviceMemory>(params, place, thread).run(); });
}

}  // namespace raddle::detail
