// The forward pass for a few tokens, which needs no sort.
#pragma once

#include "src/ops/moe/layer.hpp"

namespace raddle::detail {

/// Whether its kernels can run the pass, and are faster.
bool suits_few_tokens(const PlanBuilder& plan, const Layer& layer);

void lower_few_tokens(PlanBuilder& plan, const Layer& layer);

}  // namespace raddle::detail
