// The head and its loss on PyTorch's tensors. Python has flattened the tokens and made the results.
#include <nanobind/stl/optional.h>

#include "python/native/torch_tensors.hpp"

namespace raddle::detail::python {

namespace {

constexpr const char* kLossName = "linear_cross_entropy";

/// Nothing for the mean.
std::optional<Scalar> divisor_of(nb::handle call, Device device) {
  if (field<"reduction", std::string>(call) == "mean") return std::nullopt;
  const nb::object divisor = field<"divisor">(call);
  return divisor.is_none() ? Scalar(1) : scalar_of(divisor, "divisor", device);
}

/// `call` is a raddle.torch._calls.Loss, and `outputs` a LossResults.
void loss(nb::handle call, nb::handle option_fields, nb::handle incoming, nb::handle outputs) {
  const CallName name(kLossName);
  const nb::object like = field<"x">(call);
  const View x = view_of(like, "x");
  const Head head{.weight = view_in<"weight">(call).value(),
                  .bias = view_in<"bias">(call),
                  .logit_scale = static_cast<float>(field<"logit_scale", double>(call)),
                  .softcap = field<"softcap", std::optional<float>>(call)};
  const CrossEntropy entropy{.target = view_in<"target">(call).value(),
                             .ignore_index = field<"ignore_index", std::int64_t>(call),
                             .label_smoothing = static_cast<float>(field<"label_smoothing", double>(call)),
                             .weights = view_if_given(incoming, "the result's gradient"),
                             .divisor = divisor_of(call, x.device),
                             .chunk_tokens = field<"chunk_tokens", std::int64_t>(call)};
  const LossResults results{.loss = view_in<"loss">(outputs),
                            .token_losses = view_in<"token_losses">(outputs),
                            .x_gradient = view_in<"x_gradient">(outputs),
                            .weight_gradient = view_in<"weight_gradient">(outputs),
                            .bias_gradient = view_in<"bias_gradient">(outputs)};
  TorchOptions options(option_fields, like, x.device);
  const nb::gil_scoped_release released;
  linear_cross_entropy(x, head, entropy, results, options.get());
}

void scale(nb::handle source_tensor, nb::handle incoming, nb::handle target_tensor, nb::handle option_fields) {
  const CallName name(kLossName);
  const View source = view_of(source_tensor, "the gradient");
  const View factors = view_of(incoming, "the result's gradient");
  const View target = view_of(target_tensor, "the gradient");
  TorchOptions options(option_fields, source_tensor, source.device);
  const nb::gil_scoped_release released;
  scale_gradient(source, factors, target, options.get());
}

}  // namespace

void bind_torch_loss(nb::module_& module) {
  module.def("torch_loss", loss, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("torch_scale_gradient", scale);
}

}  // namespace raddle::detail::python
