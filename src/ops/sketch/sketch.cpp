// A sketch is planned by making its calls in a dry run.
#include "src/ops/sketch/sketch.hpp"

#include "raddle/raddle.hpp"
#include "src/backend/dry_run.hpp"
#include "src/ops/loss/scale.hpp"
#include "src/ops/sketch/arrays.hpp"
#include "src/ops/sketch/products.hpp"

namespace raddle::detail {
namespace {

using Content = SketchedArray::Content;

void call_packed_linear(const LayerSketch& layer, const Arrays& arrays, const Options& options) {
  const View x = arrays.make("x", Content::tokens, {layer.tokens, layer.hidden});
  const View out = arrays.make("the output", Content::result, {layer.tokens, layer.width});
  const PackedWeight weight = arrays.packed(1, layer.width, layer.hidden);
  linear(x, weight, out, arrays.bias({layer.width}), options);
  if (const auto x_gradient = arrays.result(layer.wants_x, "x's gradient", x)) {
    linear_backward(arrays.gradient_of(out), weight, *x_gradient, options);
  }
}

void use_fp8(Experts& experts, const Quantized& gate_up, const Quantized& down) {
  experts.gate_up = gate_up.data;
  experts.gate_up_scales = gate_up.scales;
  experts.down = down.data;
  experts.down_scales = down.scales;
}

void call_experts(const LayerSketch& layer, const Arrays& arrays, const Options& options) {
  constexpr Block kSquares{128, 128};
  const View x = arrays.make("x", Content::tokens, {layer.tokens, layer.hidden});
  const View weights =
      arrays.placed("the routing weights", Content::scales, array_of(layer.routing, {layer.tokens, layer.top_k}));
  const Routing routing{arrays.indices({layer.tokens, layer.top_k}, layer.experts), weights};
  View gate_up = stack_of(layer, layer.hidden, 2 * layer.width);
  View down = stack_of(layer, layer.width, layer.hidden);
  const std::optional<View> gate_up_bias = arrays.bias({layer.experts, 2 * layer.width});
  const std::optional<View> down_bias = arrays.bias({layer.experts, layer.hidden});
  Experts forward{.gate_up_bias = gate_up_bias,
                  .down_bias = down_bias,
                  .gate = layer.gate,
                  .interleaved = layer.interleaved,
                  .recipe = layer.recipe};
  if (layer.packing) {
    forward.packed_gate_up = arrays.packed(layer.experts, 2 * layer.width, layer.hidden);
    forward.packed_down = arrays.packed(layer.experts, layer.hidden, layer.width);
  } else if (const std::optional<DType> type = layer.fp8_weights) {
    use_fp8(forward, arrays.form_of(gate_up, *type, kSquares, !layer.transposed, true),
            arrays.form_of(down, *type, kSquares, !layer.transposed, true));
  } else {
    forward.gate_up = gate_up = arrays.placed("gate_up", Content::weights, gate_up);
    forward.down = down = arrays.placed("down", Content::weights, down);
  }
  Experts backward = forward;
  if (layer.as_pytorch && layer.trains() && layer.recipe && !layer.fp8_weights) {
    const auto both_forms = [&](const View& view) {
      const std::pair forms{arrays.form_of(view, DType::e4m3, kSquares, false),
                            arrays.form_of(view, DType::e4m3, kSquares, true)};
      quantize_both(view, forms.first, forms.second, options);
      return forms;
    };
    const auto [gate_up_backward, gate_up_forward] = both_forms(gate_up);
    const auto [down_backward, down_forward] = both_forms(down);
    use_fp8(forward, gate_up_forward, down_forward);
    use_fp8(backward, gate_up_backward, down_backward);
  }

  const std::optional<View> kept = arrays.kept(layer.tokens * layer.top_k);
  moe_experts(x, routing, forward, arrays.placed("the output", Content::result, x), kept, options);
  if (!kept) return;
  const bool wants_weights = layer.wants_weights && !layer.packing && !layer.fp8_weights;
  const ExpertGradients gradients{arrays.result(layer.wants_x, "x's gradient", x),
                                  arrays.result(true, "the routing weights' gradient", weights),
                                  arrays.result(wants_weights, "gate_up's gradient", gate_up),
                                  arrays.result(wants_weights, "down's gradient", down),
                                  arrays.result(layer.wants_weights, "gate_up_bias's gradient", gate_up_bias),
                                  arrays.result(layer.wants_weights, "down_bias's gradient", down_bias)};
  moe_experts_backward(x, routing, backward, *kept, arrays.gradient_of(x), gradients, options);
}

void call_mlp(const LayerSketch& layer, const Arrays& arrays, const Options& options) {
  const View x = arrays.make("x", Content::tokens, {layer.tokens, layer.hidden});
  GatedMlp mlp{.activation = layer.gate, .recipe = layer.recipe};
  MlpGradients gradients{arrays.result(layer.wants_x, "x's gradient", x)};
  if (layer.packing) {
    mlp.packed_gate = arrays.packed(1, layer.width, layer.hidden);
    mlp.packed_up = arrays.packed(1, layer.width, layer.hidden);
    mlp.packed_down = arrays.packed(1, layer.hidden, layer.width);
  } else {
    const View up = array_of(layer.type, {layer.width, layer.hidden});
    const View down = array_of(layer.type, {layer.hidden, layer.width});
    mlp.gate = arrays.placed("gate", Content::weights, up);
    mlp.up = arrays.placed("up", Content::weights, up);
    mlp.down = arrays.placed("down", Content::weights, down);
    gradients.gate = arrays.result(layer.wants_weights, "gate's gradient", up);
    gradients.up = arrays.result(layer.wants_weights, "up's gradient", up);
    gradients.down = arrays.result(layer.wants_weights, "down's gradient", down);
  }
  const std::optional<View> kept = arrays.kept(layer.tokens);
  gated_mlp(x, mlp, arrays.placed("the output", Content::result, x), kept, options);
  if (kept) gated_mlp_backward(x, mlp, *kept, arrays.gradient_of(x), gradients, options);
}

/// In training, the one call computes every gradient too.
void call_loss(const LayerSketch& layer, const Arrays& arrays, const Options& options) {
  const View x = arrays.make("x", Content::tokens, {layer.tokens, layer.hidden});
  const View weight = arrays.make("the weight", Content::weights, {layer.width, layer.hidden});
  const std::optional<View> bias = arrays.bias({layer.width});
  const LossResults results{.loss = arrays.result(true, "the loss", array_of(DType::f32, {})),
                            .x_gradient = arrays.result(layer.wants_x, "x's gradient", x),
                            .weight_gradient = arrays.result(layer.wants_weights, "the weight's gradient", weight),
                            .bias_gradient = arrays.result(layer.wants_weights, "the bias's gradient", bias)};
  linear_cross_entropy(x, {.weight = weight, .bias = bias, .softcap = layer.softcap},
                       {.target = arrays.indices({layer.tokens}, layer.width), .chunk_tokens = layer.chunk_tokens},
                       results, options);
  if (!layer.as_pytorch || !layer.trains()) return;
  const View factors = arrays.placed("the losses' gradient", Content::scales, array_of(DType::f32, {layer.tokens}));
  scale_gradient(results.x_gradient.value_or(x), factors, arrays.placed("x's scaled gradient", Content::result, x),
                 options);
}

}  // namespace

void call_layer(const LayerSketch& layer, const Placer& place, const Options& options) {
  const Arrays arrays(layer, place);
  switch (layer.kind) {
    case LayerSketch::Kind::linear:
    case LayerSketch::Kind::grouped:
      return (layer.packing ? call_packed_linear : call_products)(layer, arrays, options);
    case LayerSketch::Kind::experts:
      return call_experts(layer, arrays, options);
    case LayerSketch::Kind::mlp:
      return call_mlp(layer, arrays, options);
    case LayerSketch::Kind::loss:
      return call_loss(layer, arrays, options);
  }
}

Plans plans_of(const LayerSketch& layer, const Gpu* gpu, const Options& options) {
  const DryRun dry(gpu);
  call_layer(layer, without_memory, options);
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
