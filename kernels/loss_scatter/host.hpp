#pragma once

#include "src/core/plan_builder.hpp"

namespace raddle::detail {

/// Of all tokens. See DeferredParams.
struct DeferredOperands {
  PlacedMatrix x;
  PlacedMatrix targets;
  PlacedMatrix entries;
  std::optional<PlacedMatrix> spans;  // not on the cpu
  std::optional<PlacedMatrix> weight_gradient;
  std::optional<PlacedMatrix> bias_gradient;  // packed f32
};

const Kernel& deferred_entries_kernel(DType input, DType sum, const Gpu& gpu);

void add_deferred_entries(PlanBuilder& plan, const DeferredOperands& operands);

}  // namespace raddle::detail
