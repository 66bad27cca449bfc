#pragma once

#include <optional>

#include "kernels/moe_few_tokens/params.cuh"
#include "src/core/plan_builder.hpp"

namespace raddle::detail {

/// One of the layer's two projections. See FewTokensParams.
struct FewTokensOperands {
  PlacedMatrix input;
  PlacedMatrix weights;  // [E,K,N]
  std::optional<PlacedMatrix> scales;
  std::optional<PlacedMatrix> bias;
  PlacedMatrix ids;
  PlacedMatrix routing_weights;
  PlacedMatrix output;
  GateConfig gate{};
  std::optional<PlacedMatrix> kept{};
  Place alpha{};
  Place limit{};
};

const Kernel& few_tokens_kernel(const FewTokensConfig& config, const Gpu& gpu);

/// Not on the cpu.
void add_few_tokens(PlanBuilder& plan, const FewTokensOperands& operands);

}  // namespace raddle::detail
