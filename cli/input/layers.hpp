// Linear layers, experts layers, gated MLPs and losses, as flags describe them.
#pragma once

#include <vector>

#include "cli/input/flags.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// Whether --operation is linear, moe_experts, gated_mlp or linear_cross_entropy, with or without _backward.
bool is_layer(const ProblemFlags& flags);

/// Every combination of the flags' values. Throws UsageError, also for a flag that the layer does not take.
std::vector<LayerSketch> parse_layers(const ProblemFlags& flags, const ChoiceFlags& choice, bool needs_tokens);

}  // namespace raddle::detail::cli
