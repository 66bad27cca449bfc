#pragma once

#include "kernels/loss/params.cuh"
#include "src/core/plan_builder.hpp"

namespace raddle::detail {

/// A row of `count` values of 32 bits, in scratch.
inline PlacedMatrix take_words(PlanBuilder& plan, DType type, std::int64_t count) {
  return {plan.scratch(4 * count), packed_row(type, count)};
}

}  // namespace raddle::detail
