#pragma once

#include "kernels/loss/host.hpp"

namespace raddle::detail {

struct ReferenceOperands {
  PlacedMatrix x;
  PlacedMatrix weight;
  std::optional<PlacedMatrix> bias;
  PlacedMatrix targets;
  LogitSettings settings;
};

/// In scratch, each in one row.
struct References {
  PlacedMatrix target_logits;  // two columns for each token
  PlacedMatrix references;
};

const Kernel& reference_kernel(const Gpu& gpu);

/// Not on the cpu.
References add_references(PlanBuilder& plan, const ReferenceOperands& operands);

}  // namespace raddle::detail
