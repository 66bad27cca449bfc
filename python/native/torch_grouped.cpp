// Grouped products on PyTorch's tensors. Python has checked the shapes; tensors that no view describes are declined.
#include <array>

#include "python/native/torch_tensors.hpp"
#include "raddle/grouped.hpp"

namespace raddle::detail::python {
namespace {

nb::object new_result(nb::handle like, const View& a, const View& b, std::int64_t groups, DType type) {
  const std::array shape{groups, a.shape[std::size_t(a.rank - 2)], b.shape[std::size_t(b.rank - 1)]};
  nb::object result = new_tensor(like, a.device, std::span(shape).last(a.rank == b.rank ? 3 : 2), type);
  if (a.rank == 3 && b.rank == 3) result.attr("zero_")();  // the library leaves the rows past a count untouched
  return result;
}

nb::object grouped(nb::handle a_tensor, nb::handle b_tensor, nb::handle numbers_tensor, nb::handle bias, bool are_ends,
                   nb::handle out_dtype, const nb::tuple& option_fields, nb::handle out, bool accumulate,
                   bool from_dispatcher) {
  TensorReader reader(from_dispatcher);
  const std::optional<View> a = reader.read(a_tensor);
  const std::optional<View> b = reader.read(b_tensor);
  const std::optional<View> numbers = reader.read(numbers_tensor);
  const std::optional<DType> type = dtype_from(out_dtype);
  if (!is_matrices(a) || !is_matrices(b) || !numbers || !type) return nb::none();

  Epilogue epilogue;
  if (!bias.is_none()) {
    const std::optional<View> view = reader.read(bias);
    if (!view) return nb::none();
    epilogue.bias = *view;
  }

  nb::object result = out.is_none() ? new_result(a_tensor, *a, *b, numbers->shape[0], *type) : nb::borrow(out);
  const std::optional<View> d = out.is_none() ? TensorReader(true).read(result) : reader.read(out);
  if (!d) return nb::none();
  if (accumulate) {
    epilogue.c = *d;
    epilogue.beta = 1.0;
  }
  if (reader.needs_autograd()) result = nb::make_tuple(result);

  TorchOptions options(option_fields, a_tensor, a->device);
  const nb::gil_scoped_release released;
  grouped_gemm(*a, *b, *d, groups_of(*numbers, are_ends), epilogue, options.get());
  return result;
}

/// The report of a product without columns, which reads nothing but the numbers.
nb::object check_groups(nb::handle numbers_tensor, bool are_ends, std::int64_t rows, bool masked,
                        const nb::tuple& option_fields) {
  TensorReader reader(true);
  const std::optional<View> numbers = reader.read(numbers_tensor);
  if (!numbers) return nb::none();
  const Device device = numbers->device;
  nb::object report = new_tensor(numbers_tensor, device, {}, DType::i32);
  const std::optional<View> written = reader.read(report);
  if (!written) return nb::none();

  Groups groups = groups_of(*numbers, are_ends);
  groups.report = static_cast<std::int32_t*>(written->data);
  const auto matrices = [&](std::int64_t height) {
    return View(nullptr, DType::bf16, {numbers->shape[0], height, 0}, {0, 0, 0}, device);
  };
  const View tokens = masked ? matrices(rows) : row_major<void>(nullptr, DType::bf16, rows, 0, device);

  TorchOptions options(option_fields, numbers_tensor, device);
  const nb::gil_scoped_release released;
  grouped_gemm(tokens, matrices(0), tokens, groups, {}, options.get());
  return report;
}

}  // namespace

void bind_torch_grouped(nb::module_& module) {
  const auto given = nb::arg();
  const auto optional = nb::arg().none();
  module.def("torch_grouped", grouped, given, given, given, optional, given, given, given, optional, given, given);
  module.def("torch_check_groups", check_groups);
}

}  // namespace raddle::detail::python
