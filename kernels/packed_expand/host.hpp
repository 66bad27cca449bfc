#pragma once

#include "kernels/packed/host.hpp"

namespace raddle::detail {

/// The memory of ExpandParams.
struct ExpandOperands {
  PlacedWeight weight;
  PlacedMatrix target;
  std::optional<PlacedMatrix> ends{};
  bool leaves_global_scale = false;
};

const Kernel& expand_kernel(DType type, const WeightCoding& coding, const Gpu& gpu);

void add_expand(PlanBuilder& plan, const ExpandOperands& operands);

}  // namespace raddle::detail
