// Products with a user's expression, on PyTorch's tensors. Python has checked the shapes and made the result.
#include <nanobind/stl/string.h>

#include "python/native/fp8.hpp"
#include "python/native/torch_tensors.hpp"

namespace raddle::detail::python {
namespace {

bool multiply(nb::handle out, const nb::tuple& arguments) {
  // In the order of the operators' schema.
  enum : std::uint8_t { kA, kB, kC, kBias, kAlphaTensor, kBetaTensor, kAlpha, kBeta, kActivation, kNumbers, kAreEnds };
  enum : std::uint8_t { kText = kAreEnds + 1, kNames, kTensors, kValues, kOptions };
  const auto at = [&](int index) -> nb::object { return arguments[index]; };

  Views views;
  const View a = views.read(at(kA));
  const View b = views.read(at(kB));
  const View d = views.read(out);
  const std::optional<Groups> groups = views.groups(at(kNumbers), nb::cast<bool>(at(kAreEnds)));
  const std::optional<Activation> activation = activation_from(at(kActivation));
  if (!activation) return false;

  const auto scalar = [&](int tensor, int number) {
    const float* address = at(tensor).is_none() ? nullptr : views.scalar(at(tensor), d.device);
    return address == nullptr ? Scalar(nb::cast<double>(at(number))) : Scalar::on_device(address);
  };
  Epilogue epilogue{
      .alpha = scalar(kAlphaTensor, kAlpha), .beta = scalar(kBetaTensor, kBeta), .activation = *activation};
  epilogue.c = views.read_optional(at(kC));
  epilogue.bias = views.read_optional(at(kBias));

  std::vector<Extra>& extras = epilogue.expression.emplace(Expression{nb::cast<std::string>(at(kText))}).extras;
  const auto next_name = [&] { return nb::cast<std::string>(at(kNames)[extras.size()]); };
  for (const nb::handle tensor : at(kTensors)) extras.push_back({next_name(), views.read(tensor)});
  for (const nb::handle value : at(kValues)) extras.push_back({next_name(), nb::cast<double>(value)});
  if (views.declined()) return false;

  TorchOptions options(options_at(arguments, kOptions), out, d.device);
  const nb::gil_scoped_release released;
  gemm_any(a, b, d, groups, epilogue, options.get());
  return true;
}

}  // namespace

void bind_torch_expression(nb::module_& module) { module.def("torch_expression", multiply); }

}  // namespace raddle::detail::python
