#include "python/native/torch_packed.hpp"

#include <nanobind/stl/array.h>

namespace raddle::detail::python {
namespace {

PackedLayout layout_of(nb::handle fields) {
  const auto [format, matrices, rows, columns, group_size, group_rows, scale_type, has_zeros, has_global_scale,
              has_order] = nb::cast<std::array<std::int64_t, 10>>(fields);
  return {static_cast<WeightFormat>(format),
          matrices,
          rows,
          columns,
          group_size,
          group_rows,
          static_cast<ScaleType>(scale_type),
          has_zeros != 0,
          has_global_scale != 0,
          has_order != 0};
}

/// `tensors` is a raddle.torch._packed.codec.Parts.
void convert(nb::handle data, nb::handle layout, nb::handle tensors, bool packs, nb::handle option_fields) {
  const CallName name(packs ? "pack_weight" : "unpack");
  const PackedWeight weight = packed_of(data, layout, "weight");
  const WeightParts parts{view_in<"codes">(tensors).value(), view_in<"scales">(tensors).value(),
                          view_in<"zeros">(tensors), view_in<"global_scale">(tensors), view_in<"order">(tensors)};
  TorchOptions options(option_fields, data, weight.device);
  const nb::gil_scoped_release released;
  if (!packs) return unpack_weight(weight, parts, options.get());
  pack_weight({parts.codes, parts.scales, parts.zeros, parts.global_scale, parts.order}, weight.layout,
              const_cast<void*>(weight.data), options.get());
}

void expand(nb::handle data, nb::handle layout, nb::handle out_tensor, nb::handle option_fields) {
  const CallName name("dequantize");
  const PackedWeight weight = packed_of(data, layout, "weight");
  const View out = view_of(out_tensor, "the result");
  TorchOptions options(option_fields, data, weight.device);
  const nb::gil_scoped_release released;
  dequantize(weight, out, options.get());
}

nb::object packed_linear(nb::handle x_tensor, nb::handle data, nb::handle bias_tensor, nb::handle layout,
                         bool is_backward, nb::handle option_fields) {
  const CallName name("linear");
  const View x = view_of(x_tensor, "x");
  const PackedWeight weight = packed_of(data, layout, "weight");
  const std::optional<View> bias = view_if_given(bias_tensor, "bias");
  const std::array shape{x.shape[0], is_backward ? weight.layout.columns : weight.layout.rows};
  nb::object result = new_tensor(x_tensor, x.device, shape, x.dtype);
  const View out = view_of(result, "the result");
  TorchOptions options(option_fields, x_tensor, x.device);
  {
    const nb::gil_scoped_release released;
    is_backward ? linear_backward(x, weight, out, options.get()) : linear(x, weight, out, bias, options.get());
  }
  return result;
}

/// With all but the last axis as one, if their strides allow that.
std::optional<View> as_rows(const View& view) {
  const auto last = static_cast<std::size_t>(view.rank - 1);
  std::int64_t rows = 1;
  std::int64_t stride = 0;
  for (std::size_t axis = last; axis-- > 0; rows *= view.shape[axis]) {
    if (rows == 1) stride = view.strides[axis];
    if (view.shape[axis] != 1 && view.strides[axis] != rows * stride) return std::nullopt;
  }
  return View(view.data, view.dtype, {rows, view.shape[last]}, {stride, view.strides[last]}, view.device);
}

/// A whole call of inference, whose host time counts. It returns None for what must first be checked, reshaped or seen
/// by autograd.
nb::object linear_shortcut(nb::handle x_tensor, nb::handle data, nb::handle bias_tensor, nb::handle layout,
                           nb::handle option_fields) {
  const CallName name("linear");
  PlainTensors reader;
  std::optional<View> given = reader.read(x_tensor);
  if (!given || given->rank == 0 || !is_float(given->dtype) || !reader.read(data)) return nb::none();
  const PackedWeight weight = packed_of(data, layout, "weight");
  std::optional<ConstView> bias;
  if (!bias_tensor.is_none()) {
    const std::optional<View> read = reader.read(bias_tensor);
    if (!read || read->rank != 1 || read->shape[0] != weight.layout.rows || !is_float(read->dtype)) return nb::none();
    bias = *read;
  }
  const std::optional<View> x = as_rows(*given);
  if (!x || x->shape[1] != weight.layout.columns || reader.needs_autograd()) return nb::none();

  const std::span shape(given->shape.data(), static_cast<std::size_t>(given->rank));
  shape.back() = weight.layout.rows;
  nb::object result = new_tensor(x_tensor, x->device, shape, x->dtype);
  const View out = row_major(view_of(result, "the result").data, x->dtype, x->shape[0], shape.back(), x->device);
  TorchOptions options(option_fields, x_tensor, x->device);
  const nb::gil_scoped_release released;
  linear(*x, weight, out, bias, options.get());
  return result;
}

}  // namespace

PackedWeight packed_of(nb::handle data, nb::handle layout, Name name) {
  const View bytes = view_of(data, name);
  const PackedWeight weight{bytes.data, layout_of(layout), bytes.device};
  const auto size = static_cast<std::int64_t>(packed_bytes(weight.layout));
  if (bytes.rank != 1 || bytes.dtype != DType::i8 || bytes.shape[0] != size || (size > 0 && bytes.strides[0] != 1))
    refuse("{}'s memory is {} of {}, but its layout takes {} contiguous bytes", name, shape_of(bytes),
           name_of(bytes.dtype), size);
  return weight;
}

void bind_torch_packed(nb::module_& module) {
  module.def("packed_bytes", [](nb::handle layout) {
    const CallName name("pack_weight");
    return packed_bytes(layout_of(layout));
  });
  const auto any = nb::arg().none();
  module.def("packed_linear_shortcut", linear_shortcut, any, any, any, any, any);
  module.def("torch_convert_weight", convert);
  module.def("torch_expand_weight", expand);
  module.def("torch_packed_linear", packed_linear, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg());
}

}  // namespace raddle::detail::python
