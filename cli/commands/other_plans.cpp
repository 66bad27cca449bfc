#include "cli/commands/other_plans.hpp"

#include "cli/input/layers.hpp"
#include "cli/input/moves.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

using Plans = std::vector<std::shared_ptr<const Plan>>;

void add_plans(Plans& plans, const Move& move, Device device, const Options& options) {
  const CallName name(move.operation());
  const auto [source, target, scales] = unbound_views(move, device);
  if (move.block) {
    const Quantized out{target, scales, *move.block};
    plans.push_back(plan_of(validate_quantize(source, nullptr, {&out, 1}, options), options));
  } else {
    plans.push_back(plan_of(validate_copy(source.transposed(), "transposed ", target, options), options));
  }
}

/// In training, the forward pass keeps what the backward pass needs, and that computes every gradient.
void add_plans(Plans& plans, const LayerShape& layer, Device device, const Options& options) {
  const CallName name("moe_experts");
  const auto matrix = [&](DType type, std::int64_t rows, std::int64_t columns) {
    return packed({type}, {}, rows, columns, device);
  };
  const auto stack = [&](DType type, std::int64_t rows, std::int64_t columns) {
    return packed({type, layer.weights.order}, layer.experts, rows, columns, device);
  };
  const auto blocks = [](std::int64_t extent) { return ceil_div<std::int64_t>(extent, kScaleBlock); };
  const std::int64_t hidden = layer.hidden;
  const std::int64_t width = layer.intermediate;
  const View x = matrix(layer.type, layer.tokens, hidden);
  const View weights = matrix(DType::f32, layer.tokens, layer.top_k);
  const Routing routing{matrix(DType::i64, layer.tokens, layer.top_k), weights};
  Experts experts{stack(layer.weights.type, hidden, 2 * width), stack(layer.weights.type, width, hidden)};
  if (layer.in_fp8) experts.recipe = Recipe::block;
  const bool is_frozen = is_fp8(layer.weights.type);
  if (is_frozen) {
    experts.gate_up_scales = stack(DType::f32, blocks(hidden), blocks(2 * width));
    experts.down_scales = stack(DType::f32, blocks(width), blocks(hidden));
  }
  std::optional<View> kept;
  if (layer.trains) kept = matrix(layer.type, layer.tokens * layer.top_k, 2 * width);
  plans.push_back(plan_of(validate_forward(x, routing, experts, x, kept, options), options));
  if (!kept) return;
  ExpertGradients gradients{x, weights};
  if (!is_frozen) {
    gradients.gate_up = stack(layer.type, hidden, 2 * width);
    gradients.down = stack(layer.type, width, hidden);
  }
  plans.push_back(plan_of(validate_backward(x, routing, experts, *kept, x, gradients, options), options));
}

}  // namespace

bool is_gemm(const ProblemFlags& flags) { return !is_move(flags) && !is_layer(flags); }

Plans other_plans(const Flags& flags, const Target& target) {
  Options options = parse_choice(flags.choice).options;
  options.arch = target.arch();
  Plans plans;
  const auto add_each = [&](const auto& calls) {
    for (const auto& call : calls) add_plans(plans, call, target.device(), options);
  };
  if (is_move(flags.problem)) {
    add_each(parse_moves(flags.problem, flags.choice));
  } else {
    add_each(parse_layers(flags.problem, flags.choice));
  }
  return plans;
}

}  // namespace raddle::detail::cli
