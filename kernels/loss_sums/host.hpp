#pragma once

#include "kernels/loss/host.hpp"

namespace raddle::detail {

/// In scratch.
struct Targets {
  PlacedMatrix ids;  // i32: each a class, kIgnoredTarget or kInvalidTarget
  PlacedMatrix divisor;
};

const Kernel& targets_kernel(const Gpu& gpu);
const Kernel& total_kernel(const Gpu& gpu);

/// Without the place of a `divisor`, that is the number of tokens that are not ignored.
Targets add_targets(PlanBuilder& plan, const PlacedMatrix& given, std::int64_t ignore_index, std::int64_t classes,
                    std::optional<Place> divisor);

/// `loss` is the sum of `losses` over `divisor`.
void add_total(PlanBuilder& plan, const PlacedMatrix& losses, const PlacedMatrix& divisor, const PlacedMatrix& loss);

}  // namespace raddle::detail
