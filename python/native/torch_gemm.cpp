// The GEMMs of PyTorch's operators: dense or grouped, with scales or an expression.

#include "python/native/torch_tensors.hpp"

namespace raddle::detail::python {

namespace {

Expression expression_of(nb::handle given) {
  Expression expression{field<"text", std::string>(given)};
  for (const auto& [key, value] : field<"extras", nb::dict>(given)) {
    const auto name = nb::cast<std::string>(key);
    expression.extras.push_back(is_number(value) ? Extra{name, nb::cast<double>(value)}
                                                 : Extra{name, view_of(value, ("extras['" + name + "']").c_str())});
  }
  return expression;
}

void add_scaling(Epilogue& epilogue, nb::handle given, Device device) {
  epilogue.scales = {named<Recipe>(field<"recipe", std::string>(given)), view_of(field<"a">(given), "scales.a"),
                     view_of(field<"b">(given), "scales.b")};
  epilogue.output_scale = scalar_of(field<"output_scale">(given), "output_scale", device);
  if (const nb::object amax = field<"amax">(given); !amax.is_none())
    epilogue.amax = address_of_one(amax, "amax", device);
}

/// `call` is a raddle.torch._calls.Gemm.
nb::object multiply(nb::handle call) {
  const nb::object like = field<"a">(call);
  const nb::object right = field<"b">(call);
  const nb::object numbers = field<"numbers">(call);
  const nb::object scaling = field<"scaling">(call);
  nb::object result = field<"out">(call);
  std::optional<Groups> groups;
  if (!numbers.is_none()) groups = groups_of({}, field<"are_ends", bool>(call));
  const auto rank = [&](nb::handle tensor) { return groups ? field<"ndim", int>(tensor) : 0; };
  const GemmName name(rank(like), rank(right), groups, !scaling.is_none(), !result.is_none());

  const View a = view_of(like, "A");
  const View b = view_of(right, "B");
  if (groups) groups->numbers = view_of(numbers, "groups.numbers");
  if (result.is_none()) {
    const std::optional<DType> type = dtype_from(field<"out_dtype">(call));
    if (!type) refuse<Error::Kind::unsupported_type>("out_dtype must be one of raddle's types");
    result = new_result(like, result_of(a, b, groups, *type), groups && a.rank == 3 && b.rank == 3);
  }
  const View d = view_of(result, "D");
  const nb::object activation = field<"activation">(call);
  Epilogue epilogue{
      .alpha = scalar_of(field<"alpha">(call), "alpha", d.device),
      .beta = scalar_of(field<"beta">(call), "beta", d.device),
      .c = view_if_given(field<"c">(call), "C"),
      .bias = view_if_given(field<"bias">(call), "bias"),
      .activation = activation.is_none() ? Activation::none : named<Activation>(nb::cast<std::string>(activation))};
  if (const nb::object text = field<"expression">(call); !text.is_none()) epilogue.expression = expression_of(text);
  TorchOptions options(field<"options">(call), like, a.device);
  if (!scaling.is_none()) {
    add_scaling(epilogue, scaling, d.device);
    options.get().fast_accum = field<"fast_accum", bool>(scaling);
    if (groups) groups->padded = field<"padded", bool>(scaling);
  }
  const nb::gil_scoped_release released;
  gemm_any(a, b, d, groups, epilogue, options.get());
  return result;
}

/// The report of a GEMM without columns, which reads nothing but the numbers.
nb::object check_groups(nb::handle numbers_tensor, bool are_ends, std::int64_t rows, bool masked,
                        nb::handle option_fields) {
  const CallName name("check_groups");
  const View numbers = view_of(numbers_tensor, are_ends ? "offsets" : "sizes");
  const Device device = numbers.device;
  nb::object report = new_tensor(numbers_tensor, device, {}, DType::i32);
  Groups groups = groups_of(numbers, are_ends);
  groups.report = static_cast<std::int32_t*>(borrow(report).value().data);
  const auto matrices = [&](std::int64_t height) {
    return View(nullptr, DType::bf16, {numbers.shape[0], height, 0}, {0, 0, 0}, device);
  };
  const View tokens = masked ? matrices(rows) : row_major<void>(nullptr, DType::bf16, rows, 0, device);

  TorchOptions options(option_fields, numbers_tensor, device);
  const nb::gil_scoped_release released;
  grouped_gemm(tokens, matrices(0), tokens, groups, {}, options.get());
  return report;
}

/// Whether two elements of `one` may share memory, or any of `one` and `other`. False without an address to judge by.
bool overlaps(nb::handle one, nb::handle other) {
  const std::optional<View> first = borrow(one);
  if (first && other.is_none()) return self_overlap(Axes(*first)) != Overlap::no;
  const std::optional<View> second = first ? borrow(other) : std::nullopt;
  return first && second && overlap({first->data, *first}, {second->data, *second}) != Overlap::no;
}

}  // namespace

void bind_torch_gemm(nb::module_& module) {
  module.def("torch_gemm", multiply);
  module.def("torch_check_groups", check_groups);
  module.def("torch_overlaps", overlaps, nb::arg(), nb::arg().none());
}

}  // namespace raddle::detail::python
