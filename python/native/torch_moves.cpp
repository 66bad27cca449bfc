// Quantisers and copies on PyTorch's tensors. Python has made the results.
#include <vector>

#include "python/native/torch_tensors.hpp"

namespace raddle::detail::python {

namespace {

/// `results` are one or two of raddle.torch._calls.QuantizedResult.
void quantize_into(const nb::list& results, nb::handle x_tensor, nb::handle numbers, bool are_ends,
                   nb::handle option_fields) {
  const std::array aliases{Alias{"groups.numbers", are_ends ? "offsets" : "sizes"}};
  const CallName name(results.size() == 2 ? "quantize_both" : "quantize", aliases);
  if (results.size() != 1 && results.size() != 2) refuse("there must be one form or two");
  const View x = view_of(x_tensor, "x");
  std::optional<Groups> groups;
  if (!numbers.is_none()) groups = groups_of(view_of(numbers, "groups.numbers"), are_ends);
  std::vector<Quantized> outputs;
  for (const nb::handle result : results) {
    const nb::object form = field<"form">(result);
    outputs.push_back(
        quantized(view_of(field<"data">(result), "data"), view_of(field<"scales">(result), "scales"),
                  {field<"rows", int>(form), field<"columns", int>(form), field<"transposed", bool>(form)}));
  }
  TorchOptions options(option_fields, x_tensor, x.device);
  const nb::gil_scoped_release released;
  quantize_any(x, groups, outputs, options.get());
}

void copy_into(nb::handle source_tensor, nb::handle target_tensor, nb::handle option_fields) {
  const CallName name("copy");
  const View source = view_of(source_tensor, "source");
  const View target = view_of(target_tensor, "target");
  TorchOptions options(option_fields, target_tensor, target.device);
  const nb::gil_scoped_release released;
  copy(source, target, options.get());
}

}  // namespace

void bind_torch_moves(nb::module_& module) {
  const auto given = nb::arg();
  module.def("torch_quantize", quantize_into, given, given, nb::arg().none(), given, given);
  module.def("torch_copy", copy_into);
}

}  // namespace raddle::detail::python
