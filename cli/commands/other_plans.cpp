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
  Experts experts;
  if (const std::optional<Packing>& packing = layer.packing) {
    experts.packed_gate_up = {nullptr, layout_of(*packing, layer.type, layer.experts, 2 * width, hidden), device};
    experts.packed_down = {nullptr, layout_of(*packing, layer.type, layer.experts, hidden, width), device};
  } else {
    experts = {stack(layer.weights.type, hidden, 2 * width), stack(layer.weights.type, width, hidden)};
  }
  if (layer.in_fp8) experts.recipe = Recipe::block;
  const bool has_scales = is_fp8(layer.weights.type);
  if (has_scales) {
    experts.gate_up_scales = stack(DType::f32, blocks(hidden), blocks(2 * width));
    experts.down_scales = stack(DType::f32, blocks(width), blocks(hidden));
  }
  std::optional<View> kept;
  if (layer.trains) kept = matrix(layer.type, layer.tokens * layer.top_k, 2 * width);
  plans.push_back(plan_of(validate_forward(x, routing, experts, x, kept, options), options));
  if (!kept) return;
  ExpertGradients gradients{x, weights};
  if (!has_scales && !layer.packing) {
    gradients.gate_up = stack(layer.type, hidden, 2 * width);
    gradients.down = stack(layer.type, width, hidden);
  }
  plans.push_back(plan_of(validate_backward(x, routing, experts, *kept, x, gradients, options), options));
}

void add_mlp_plans(Plans& plans, const DenseLayerShape& layer, Device device, const Options& options) {
  const CallName name("gated_mlp");
  const View x = packed({layer.type}, {}, layer.tokens, layer.hidden, device);
  const View up = packed({layer.type}, {}, layer.width, layer.hidden, device);
  const View down = packed({layer.type}, {}, layer.hidden, layer.width, device);
  const View kept = packed({layer.type}, {}, layer.tokens, 2 * layer.width, device);
  GatedMlp mlp;
  MlpGradients gradients{x};
  if (const std::optional<Packing>& packing = layer.packing) {
    mlp.packed_gate = mlp.packed_up = {nullptr, layout_of(*packing, layer.type, 1, layer.width, layer.hidden), device};
    mlp.packed_down = {nullptr, layout_of(*packing, layer.type, 1, layer.hidden, layer.width), device};
  } else {
    mlp = {.gate = up, .up = up, .down = down, .recipe = layer.recipe};
    gradients = {x, up, up, down};
  }
  plans.push_back(
      plan_of(validate_forward(x, mlp, x, layer.trains ? std::optional(kept) : std::nullopt, options), options));
  if (layer.trains) plans.push_back(plan_of(validate_backward(x, mlp, kept, x, gradients, options), options));
}

/// In training, the one call computes every gradient too.
void add_loss_plan(Plans& plans, const DenseLayerShape& layer, Device device, const Options& options) {
  const CallName name("linear_cross_entropy");
  const auto row = [&](DType type, std::int64_t count) { return View(nullptr, type, {count}, {1}, device); };
  const View x = packed({layer.type}, {}, layer.tokens, layer.hidden, device);
  const View weight = packed({layer.type}, {}, layer.width, layer.hidden, device);
  const std::optional<View> bias = layer.bias ? std::optional(row(*layer.bias, layer.width)) : std::nullopt;
  const View loss(nullptr, DType::f32, std::span<const std::int64_t>(), {}, device);
  const LossResults results = layer.trains ? LossResults{loss, {}, x, weight, bias} : LossResults{loss};
  plans.push_back(
      plan_of(validate_loss(x, {weight, bias}, {row(DType::i64, layer.tokens)}, results, options), options));
}

void add_plans(Plans& plans, const DenseLayerShape& layer, Device device, const Options& options) {
  (layer.is_loss ? add_loss_plan : add_mlp_plans)(plans, layer, device, options);
}

}  // namespace

bool is_gemm(const ProblemFlags& flags) { return !is_move(flags) && !is_layer(flags) && !is_dense_layer(flags); }

Plans other_plans(const Flags& flags, const Target& target) {
  Options options = parse_choice(flags.choice).options;
  options.arch = target.arch();
  Plans plans;
  const auto add_each = [&](const auto& calls) {
    for (const auto& call : calls) add_plans(plans, call, target.device(), options);
  };
  if (is_move(flags.problem)) {
    add_each(parse_moves(flags.problem, flags.choice));
  } else if (is_dense_layer(flags.problem)) {
    add_each(parse_dense_layers(flags.problem, flags.choice));
  } else {
    add_each(parse_layers(flags.problem, flags.choice));
  }
  return plans;
}

}  // namespace raddle::detail::cli
