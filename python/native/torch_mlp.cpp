// The gated MLP on PyTorch's tensors. Python has made the results.
#include "python/native/torch_packed.hpp"

namespace raddle::detail::python {
namespace {

/// `call` is a raddle.torch._mlp_operators.Mlp. `pass` is given its x, weights and options.
template <class Pass>
void run_mlp(nb::handle call, nb::handle option_fields, const Pass& pass) {
  const nb::object like = field<"x">(call);
  const View x = view_of(like, "x");
  const auto recipe = field<"recipe", std::string>(call);
  GatedMlp mlp{.activation = named<Gate>(field<"activation", std::string>(call)),
               .alpha = static_cast<float>(field<"alpha", double>(call)),
               .limit = static_cast<float>(field<"limit", double>(call)),
               .recipe = recipe.empty() ? std::nullopt : std::optional(named<Recipe>(recipe))};
  read_weight<"gate", "gate_layout">(call, mlp.gate, mlp.packed_gate);
  read_weight<"up", "up_layout">(call, mlp.up, mlp.packed_up);
  read_weight<"down", "down_layout">(call, mlp.down, mlp.packed_down);
  TorchOptions options(option_fields, like, x.device);
  const nb::gil_scoped_release released;
  pass(x, mlp, options.get());
}

void mlp_forward(nb::handle call, nb::handle option_fields, nb::handle out_tensor, nb::handle kept_tensor) {
  const CallName name("gated_mlp");
  const View out = view_of(out_tensor, "out");
  const std::optional<View> kept = view_if_given(kept_tensor, "kept");
  run_mlp(call, option_fields,
          [&](const View& x, const GatedMlp& mlp, const Options& options) { gated_mlp(x, mlp, out, kept, options); });
}

/// `results` is a raddle.torch._mlp_operators.MlpGradients.
void mlp_backward(nb::handle call, nb::handle option_fields, nb::handle kept_tensor, nb::handle grad_tensor,
                  nb::handle results) {
  const CallName name("gated_mlp");
  const MlpGradients gradients{.x = view_in<"x">(results),
                               .gate = view_in<"gate">(results),
                               .up = view_in<"up">(results),
                               .down = view_in<"down">(results)};
  const View kept = view_of(kept_tensor, "kept");
  const View grad = view_of(grad_tensor, "the result's gradient");
  run_mlp(call, option_fields, [&](const View& x, const GatedMlp& mlp, const Options& options) {
    gated_mlp_backward(x, mlp, kept, grad, gradients, options);
  });
}

}  // namespace

void bind_torch_mlp(nb::module_& module) {
  module.def("torch_mlp", mlp_forward, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("torch_mlp_backward", mlp_backward);
}

}  // namespace raddle::detail::python
