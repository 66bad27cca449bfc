#pragma once

#include "kernels/packed/host.hpp"

namespace raddle::detail {

const Kernel& convert_kernel(bool packs, const Gpu& gpu);

/// From the parts to the weight if it `packs`, and otherwise back.
void add_convert(PlanBuilder& plan, bool packs, const PlacedWeight& weight,
                 const BasicWeightParts<PlacedMatrix>& parts);

}  // namespace raddle::detail
