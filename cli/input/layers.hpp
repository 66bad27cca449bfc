// Experts layers, gated MLPs and losses, as flags describe them.
#pragma once

#include <vector>

#include "cli/input/flags.hpp"

namespace raddle::detail::cli {

struct LayerShape {
  std::int64_t tokens = 0;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t experts = 0;
  std::int64_t top_k = 0;
  DType type = DType::bf16;
  Tensor weights{};
  std::optional<Packing> packing{};
  bool in_fp8 = false;
  bool trains = false;
};

/// A gated MLP, or a head and its loss.
struct DenseLayerShape {
  bool is_loss = false;
  std::int64_t tokens = 0;
  std::int64_t hidden = 0;
  std::int64_t width = 0;  // the intermediate size, or the number of classes
  DType type = DType::bf16;
  std::optional<Recipe> recipe{};    // of an MLP
  std::optional<Packing> packing{};  // likewise
  std::optional<DType> bias{};       // of a head
  bool trains = false;
};

/// Whether --operation is moe_experts or moe_experts_backward.
bool is_layer(const ProblemFlags& flags);

/// Every combination of the flags' values. Throws UsageError, also for a flag that a layer does not take.
std::vector<LayerShape> parse_layers(const ProblemFlags& flags, const ChoiceFlags& choice);

/// Whether --operation is gated_mlp or linear_cross_entropy, with or without _backward.
bool is_dense_layer(const ProblemFlags& flags);

/// As parse_layers().
std::vector<DenseLayerShape> parse_dense_layers(const ProblemFlags& flags, const ChoiceFlags& choice);

}  // namespace raddle::detail::cli
