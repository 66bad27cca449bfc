// A plain eager GEMM comes here first and whole, because its host time counts. A shortcut does not apply to what must
// first be checked, reshaped or seen by the dispatcher: it then returns None, and has written nothing.
#include <algorithm>
#include <array>

#include "python/native/torch_tensors.hpp"

namespace raddle::detail::python {
namespace {

std::span<const std::int64_t> shape_of(const View& view) { return {view.shape.data(), std::size_t(view.rank)}; }
std::int64_t columns(const View& view) { return shape_of(view).back(); }
std::int64_t rows(const View& view) { return view.rank < 2 ? 1 : shape_of(view).last<2>().front(); }
bool is_matrices(const std::optional<View>& view) { return view && (view->rank == 2 || view->rank == 3); }

bool read_scalar(PlainTensors& reader, nb::handle value, const View& a, Scalar& scalar) {
  if (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr())) {
    double number = 0;
    if (!nb::try_cast(value, number)) return false;
    scalar = number;
    return true;
  }
  const std::optional<View> view = reader.read(value);
  const DType type = a.dtype == DType::f64 ? DType::f64 : DType::f32;
  if (!view || view->rank != 0 || view->dtype != type || view->device != a.device) return false;
  scalar = scalar_at(*view);
  return true;
}

bool read_c(PlainTensors& reader, nb::handle tensor, const View& d, Epilogue& epilogue) {
  if (tensor.is_none()) return true;
  const std::optional<View> c = reader.read(tensor);
  if (!is_matrices(c) || c->rank > d.rank || rows(*c) != rows(d) || columns(*c) != columns(d)) return false;
  epilogue.c = *c;
  return true;
}

bool read_bias(PlainTensors& reader, nb::handle tensor, const View& d, Epilogue& epilogue) {
  if (tensor.is_none()) return true;
  const std::optional<View> bias = reader.read(tensor);
  if (!bias || bias->rank < 1 || bias->rank > d.rank) return false;
  epilogue.bias = *bias;
  return (rows(*bias) == 1 && columns(*bias) == columns(d)) ||
         (bias->rank > 1 && rows(*bias) == rows(d) && columns(*bias) == 1);
}

/// Whether `out` is the result that `wanted` describes.
bool fits(const std::optional<View>& out, const View& wanted, bool type_is_given) {
  return out && out->rank == wanted.rank && out->shape == wanted.shape &&
         (!type_is_given || out->dtype == wanted.dtype);
}

nb::object matmul(nb::handle a_tensor, nb::handle b_tensor, nb::handle c, nb::handle bias, nb::handle alpha,
                  nb::handle beta, nb::handle activation_name, nb::handle out, nb::handle out_dtype,
                  nb::handle option_fields) {
  PlainTensors reader;
  const std::optional<View> a = reader.read(a_tensor);
  if (!is_matrices(a) || a->dtype == DType::e4m3 || a->dtype == DType::e5m2) return nb::none();  // fp8 needs scales
  const std::optional<View> b = reader.read(b_tensor);
  const std::optional<Activation> activation = activation_from(activation_name);
  const std::optional<DType> type =
      out_dtype.is_none() ? (a->dtype == DType::i8 ? DType::i32 : a->dtype) : dtype_from(out_dtype);
  if (!is_matrices(b) || b->dtype != a->dtype || rows(*b) != columns(*a) || !activation || !type) return nb::none();

  const View wanted = result_of(*a, *b, std::nullopt, *type);
  Epilogue epilogue{.activation = *activation};
  if (!read_scalar(reader, alpha, *a, epilogue.alpha) || !read_scalar(reader, beta, *a, epilogue.beta) ||
      !read_c(reader, c, wanted, epilogue) || !read_bias(reader, bias, wanted, epilogue)) {
    return nb::none();
  }

  nb::object result = out.is_none() ? new_result(a_tensor, wanted, false) : nb::borrow(out);
  const std::optional<View> d = out.is_none() ? borrow(result) : reader.read(out);
  if (!fits(d, wanted, !out_dtype.is_none()) || (!out.is_none() && reader.needs_autograd())) return nb::none();

  if (reader.needs_autograd()) result = nb::make_tuple(result);

  TorchOptions options(option_fields, a_tensor, a->device);
  const GemmName name(a->rank, b->rank, std::nullopt, false, !out.is_none());
  const nb::gil_scoped_release released;  // the CPU multiplies now, and a GPU's first call compiles
  gemm(*a, *b, *d, epilogue, options.get());
  return result;
}

nb::object grouped(nb::handle a_tensor, nb::handle b_tensor, nb::handle numbers_tensor, nb::handle bias, bool are_ends,
                   nb::handle out_dtype, nb::handle option_fields) {
  PlainTensors reader;
  const std::optional<View> a = reader.read(a_tensor);
  const std::optional<View> b = reader.read(b_tensor);
  const std::optional<View> numbers = reader.read(numbers_tensor);
  const std::optional<DType> type = dtype_from(out_dtype);
  Epilogue epilogue;
  if (!bias.is_none()) epilogue.bias = reader.read(bias);
  if (!is_matrices(a) || !is_matrices(b) || !numbers || !type || (!bias.is_none() && !epilogue.bias)) return nb::none();

  const std::optional groups = groups_of(*numbers, are_ends);
  nb::object result = new_result(a_tensor, result_of(*a, *b, groups, *type), a->rank == 3 && b->rank == 3);
  const View d = borrow(result).value();
  if (reader.needs_autograd()) result = nb::make_tuple(result);
  TorchOptions options(option_fields, a_tensor, a->device);
  const GemmName name(a->rank, b->rank, groups, false, false);
  const nb::gil_scoped_release released;
  grouped_gemm(*a, *b, d, *groups, epilogue, options.get());
  return result;
}

}  // namespace

void bind_torch_shortcuts(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("matmul_shortcut", matmul, any, any, any, any, any, any, any, any, any, any);
  module.def("grouped_shortcut", grouped, any, any, any, any, any, any, any);
}

}  // namespace raddle::detail::python
