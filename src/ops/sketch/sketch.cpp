// A sketch is planned by making its calls in a dry run.
#include "src/ops/sketch/sketch.hpp"

#include "raddle/raddle.hpp"
#include "src/backend/dry_run.hpp"
#include "src/ops/loss/scale.hpp"
#include "src/ops/sketch/arrays.hpp"
#include "src/ops/sketch/products.hpp"

namespace raddle::detail {
namespace {

std::optional<View> if_wanted(bool wanted, const std::optional<View>& view) { return wanted ? view : std::nullopt; }

PackedWeight packed_weight(const LayerSketch& layer, std::int64_t matrices, std::int64_t n, std::int64_t k) {
  return {nullptr, layer.packing(matrices, n, k)};
}

void call_packed_linear(const LayerSketch& layer, const Options& options) {
  const View x = array_of(layer.type, {layer.tokens, layer.hidden});
  const View out = array_of(layer.type, {layer.tokens, layer.width});
  const PackedWeight weight = packed_weight(layer, 1, layer.width, layer.hidden);
  linear(x, weight, out, bias_of(layer, {layer.width}), options);
  if (layer.wants_x) linear_backward(gradient_of(layer, out), weight, x, options);
}

void use_fp8(Experts& experts, const Quantized& gate_up, const Quantized& down) {
  experts.gate_up = gate_up.data;
  experts.gate_up_scales = gate_up.scales;
  experts.down = down.data;
  experts.down_scales = down.scales;
}

void call_experts(const LayerSketch& layer, const Options& options) {
  constexpr Block kSquares{128, 128};
  const View x = array_of(layer.type, {layer.tokens, layer.hidden});
  const View weights = array_of(layer.routing, {layer.tokens, layer.top_k});
  const Routing routing{array_of(DType::i64, {layer.tokens, layer.top_k}), weights};
  const View gate_up = stack_of(layer, layer.hidden, 2 * layer.width);
  const View down = stack_of(layer, layer.width, layer.hidden);
  const std::optional<View> gate_up_bias = bias_of(layer, {layer.experts, 2 * layer.width});
  const std::optional<View> down_bias = bias_of(layer, {layer.experts, layer.hidden});
  Experts forward{.gate_up_bias = gate_up_bias,
                  .down_bias = down_bias,
                  .gate = layer.gate,
                  .interleaved = layer.interleaved,
                  .recipe = layer.recipe};
  if (layer.packing) {
    forward.packed_gate_up = packed_weight(layer, layer.experts, 2 * layer.width, layer.hidden);
    forward.packed_down = packed_weight(layer, layer.experts, layer.hidden, layer.width);
  } else if (const std::optional<DType> type = layer.fp8_weights) {
    use_fp8(forward, form_of(gate_up, *type, kSquares, !layer.transposed),
            form_of(down, *type, kSquares, !layer.transposed));
  } else {
    forward.gate_up = gate_up;
    forward.down = down;
  }
  Experts backward = forward;
  if (layer.as_pytorch && layer.trains() && layer.recipe && !layer.fp8_weights) {
    const auto form = [&](const View& view, bool transposed) {
      return form_of(view, DType::e4m3, kSquares, transposed);
    };
    for (const View& view : {gate_up, down}) quantize_both(view, form(view, false), form(view, true), options);
    use_fp8(forward, form(gate_up, true), form(down, true));
    use_fp8(backward, form(gate_up, false), form(down, false));
  }

  const View kept = array_of(layer.type, {layer.tokens * layer.top_k, 2 * layer.width});
  moe_experts(x, routing, forward, x, if_wanted(layer.trains(), kept), options);
  if (!layer.trains()) return;
  const bool wants_weights = layer.wants_weights && !layer.packing && !layer.fp8_weights;
  moe_experts_backward(
      x, routing, backward, kept, gradient_of(layer, x),
      {if_wanted(layer.wants_x, x), weights, if_wanted(wants_weights, gate_up), if_wanted(wants_weights, down),
       if_wanted(layer.wants_weights, gate_up_bias), if_wanted(layer.wants_weights, down_bias)},
      options);
}

void call_mlp(const LayerSketch& layer, const Options& options) {
  const View x = array_of(layer.type, {layer.tokens, layer.hidden});
  const View up = array_of(layer.type, {layer.width, layer.hidden});
  const View down = array_of(layer.type, {layer.hidden, layer.width});
  const View kept = array_of(layer.type, {layer.tokens, 2 * layer.width});
  GatedMlp mlp{.activation = layer.gate, .recipe = layer.recipe};
  MlpGradients gradients{if_wanted(layer.wants_x, x)};
  if (layer.packing) {
    mlp.packed_gate = mlp.packed_up = packed_weight(layer, 1, layer.width, layer.hidden);
    mlp.packed_down = packed_weight(layer, 1, layer.hidden, layer.width);
  } else {
    mlp.gate = mlp.up = up;
    mlp.down = down;
    if (layer.wants_weights) gradients = {gradients.x, up, up, down};
  }
  gated_mlp(x, mlp, x, if_wanted(layer.trains(), kept), options);
  if (layer.trains()) gated_mlp_backward(x, mlp, kept, gradient_of(layer, x), gradients, options);
}

/// In training, the one call computes every gradient too.
void call_loss(const LayerSketch& layer, const Options& options) {
  const View x = array_of(layer.type, {layer.tokens, layer.hidden});
  const View weight = array_of(layer.type, {layer.width, layer.hidden});
  const std::optional<View> bias = bias_of(layer, {layer.width});
  linear_cross_entropy(x, {.weight = weight, .bias = bias, .softcap = layer.softcap},
                       {.target = array_of(DType::i64, {layer.tokens}), .chunk_tokens = layer.chunk_tokens},
                       {.loss = array_of(DType::f32, {}),
                        .x_gradient = if_wanted(layer.wants_x, x),
                        .weight_gradient = if_wanted(layer.wants_weights, weight),
                        .bias_gradient = if_wanted(layer.wants_weights, bias)},
                       options);
  if (layer.as_pytorch && layer.trains()) scale_gradient(x, array_of(DType::f32, {layer.tokens}), x, options);
}

}  // namespace

Plans plans_of(const LayerSketch& layer, const Gpu* gpu, const Options& options) {
  const DryRun dry(gpu);
  switch (layer.kind) {
    case LayerSketch::Kind::linear:
    case LayerSketch::Kind::grouped:
      (layer.packing ? call_packed_linear : call_products)(layer, options);
      break;
    case LayerSketch::Kind::experts:
      call_experts(layer, options);
      break;
    case LayerSketch::Kind::mlp:
      call_mlp(layer, options);
      break;
    case LayerSketch::Kind::loss:
      call_loss(layer, options);
      break;
  }
  return dry.plans();
}

void add_for_any_use(KernelSet& kernels, const LayerSketch& layer, const Gpu& gpu, const Options& options) {
  std::vector<LayerSketch> uses = with_each({layer}, &LayerSketch::routing, {DType::f32, layer.type});
  if (layer.trains()) {
    for (bool LayerSketch::*const flag : {&LayerSketch::wants_x, &LayerSketch::wants_weights,
                                          &LayerSketch::broadcast_gradient, &LayerSketch::as_pytorch}) {
      uses = with_each(uses, flag, {false, true});
    }
  }
  for (LayerSketch& use : uses) {
    use.tokens = 256;
    kernels.add_for_any_tokens(plans_of(use, &gpu, options));
    use.tokens = 1;  // a single token's arrays have no order, so fp8 has other quantisers for them
    for (const auto& plan : plans_of(use, &gpu, options)) kernels.add(*plan);
  }
}

}  // namespace raddle::detail
