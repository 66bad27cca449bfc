// The experts layer on PyTorch's tensors. Python has put the weights in logical order and made the results.
#include "python/native/torch_packed.hpp"

namespace raddle::detail::python {

namespace {

constexpr Alias kAliases[]{{"ids", "expert_ids"},
                           {"routing weights", "routing_weights"},
                           {"gate_up_scales", "gate_up_scale"},
                           {"down_scales", "down_scale"}};

template <FieldName kA, FieldName kB>
std::optional<LowRank> term_in(nb::handle layer) {
  const std::optional<View> a = view_in<kA>(layer);
  return a ? std::optional(LowRank{*a, view_in<kB>(layer).value()}) : std::nullopt;
}

/// `layer` is a raddle.torch._calls.Layer. `pass` is given its x, routing, experts and options.
template <class Pass>
void run_layer(nb::handle layer, nb::handle option_fields, const Pass& pass) {
  const nb::object like = field<"x">(layer);
  const View x = view_of(like, "x");
  const Routing routing{.ids = view_in<"expert_ids">(layer).value(),
                        .weights = view_in<"routing_weights">(layer).value()};
  Experts experts{.gate_up_bias = view_in<"gate_up_bias">(layer),
                  .down_bias = view_in<"down_bias">(layer),
                  .gate = named<Gate>(field<"activation", std::string>(layer)),
                  .interleaved = field<"interleaved", bool>(layer),
                  .alpha = static_cast<float>(field<"alpha", double>(layer)),
                  .limit = static_cast<float>(field<"limit", double>(layer)),
                  .recipe = field<"in_fp8", bool>(layer) ? std::optional(Recipe::block) : std::nullopt,
                  .gate_up_scales = view_in<"gate_up_scale">(layer),
                  .down_scales = view_in<"down_scale">(layer),
                  .gate_up_low_rank = term_in<"gate_up_a", "gate_up_b">(layer),
                  .down_low_rank = term_in<"down_a", "down_b">(layer)};
  read_weight<"gate_up", "gate_up_layout">(layer, experts.gate_up, experts.packed_gate_up);
  read_weight<"down", "down_layout">(layer, experts.down, experts.packed_down);
  TorchOptions options(option_fields, like, x.device);
  const nb::gil_scoped_release released;
  pass(x, routing, experts, options.get());
}

void forward(nb::handle layer, nb::handle option_fields, nb::handle out_tensor, nb::handle kept_tensor) {
  const CallName name("moe_experts", kAliases);
  const View out = view_of(out_tensor, "out");
  const std::optional<View> kept = view_if_given(kept_tensor, "kept");
  run_layer(layer, option_fields, [&](const View& x, const Routing& routing, const Experts& experts, auto& options) {
    moe_experts(x, routing, experts, out, kept, options);
  });
}

/// `results` is a raddle.torch._calls.LayerGradients.
void backward(nb::handle layer, nb::handle option_fields, nb::handle kept_tensor, nb::handle grad_tensor,
              nb::handle results) {
  const CallName name("moe_experts", kAliases);
  const ExpertGradients gradients{.x = view_in<"x">(results),
                                  .routing_weights = view_in<"routing_weights">(results),
                                  .gate_up = view_in<"gate_up">(results),
                                  .down = view_in<"down">(results),
                                  .gate_up_bias = view_in<"gate_up_bias">(results),
                                  .down_bias = view_in<"down_bias">(results),
                                  .gate_up_a = view_in<"gate_up_a">(results),
                                  .gate_up_b = view_in<"gate_up_b">(results),
                                  .down_a = view_in<"down_a">(results),
                                  .down_b = view_in<"down_b">(results)};
  const View kept = view_of(kept_tensor, "kept");
  const View grad = view_of(grad_tensor, "the result's gradient");
  run_layer(layer, option_fields, [&](const View& x, const Routing& routing, const Experts& experts, auto& options) {
    moe_experts_backward(x, routing, experts, kept, grad, gradients, options);
  });
}

}  // namespace

void bind_torch_moe(nb::module_& module) {
  module.def("torch_moe", forward, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("torch_moe_backward", backward);
}

}  // namespace raddle::detail::python
