#include "python/native/xla_call.hpp"

#include "python/native/calls.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::python {
namespace {

View required_input(const XlaCall& call, const std::string& name) {
  if (const std::optional<View> view = call.input(name)) return *view;
  throw Error(Error::Kind::invalid_argument, "the call has no input '" + name + "'; did another release export it?");
}

View factor(const XlaCall& call, const std::string& name) {
  const View stored = required_input(call, name);
  return call.flag("transpose_" + name) ? stored.transposed() : stored;
}

/// An input, or else the attribute NAME_value.
std::optional<Scalar> scalar(const XlaCall& call, const std::string& name) {
  if (const std::optional<View> view = call.input(name)) return scalar_at(*view);
  return call.number(name + "_value");
}

std::optional<Groups> groups_of(const XlaCall& call) {
  const std::optional<View> numbers = call.input("numbers");
  if (!numbers) return std::nullopt;
  const std::optional<std::string> kind = call.text("kind");
  Groups groups{.numbers = *numbers, .kind = kind == "sizes" ? Groups::Kind::sizes : Groups::Kind::ends};
  if (kind == "borders") groups.kind = Groups::Kind::borders;
  if (const std::optional<std::int32_t> padded = call.integer("padded")) groups.padded = *padded != 0;
  return groups;
}

/// Extra I has the name "name_I". It is the input "extra_I", or else the number "extra_I_value".
std::optional<Expression> expression_of(const XlaCall& call) {
  const std::optional<std::string> text = call.text("expression");
  if (!text) return std::nullopt;
  Expression expression{*text};
  for (int index = 0; const std::optional<std::string> name = call.text("name_" + std::to_string(index)); ++index) {
    const std::string key = "extra_" + std::to_string(index);
    const std::optional<double> number = call.number(key + "_value");
    expression.extras.push_back(number ? Extra{*name, *number} : Extra{*name, required_input(call, key)});
  }
  return expression;
}

}  // namespace

std::optional<View> XlaCall::input(const std::string& name) const {
  const std::optional<std::int32_t> index = integer(name);
  if (!index) return std::nullopt;
  return input_at(static_cast<std::size_t>(*index));
}

Options XlaCall::options() const {
  Options result;
  result.batch_invariant = flag("batch_invariant");
  result.sm_limit = integer("sm_limit").value_or(0);
  result.kernel = text("kernel").value_or("");
  result.allow_tf32 = flag("allow_tf32");
  result.fast_accum = flag("fast_accum");
  return result;
}

View packed(void* data, DType type, std::span<const std::int64_t> shape, Device device) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return {data, type, shape, strides, device};
}

XlaGemm::XlaGemm(const XlaCall& call)
    : a(factor(call, "a")), b(factor(call, "b")), d(call.result_at(0)), groups(groups_of(call)) {
  epilogue.c = call.input("c");
  epilogue.bias = call.input("bias");
  epilogue.alpha = scalar(call, "alpha").value_or(epilogue.alpha);
  epilogue.beta = scalar(call, "beta").value_or(epilogue.beta);
  epilogue.activation = named<Activation>(call.text("activation").value_or("none"));
  epilogue.expression = expression_of(call);
  if (const std::optional<std::string> recipe = call.text("recipe")) {
    epilogue.scales = Scales{named<Recipe>(*recipe), factor(call, "scale_a"), factor(call, "scale_b")};
  }
  if (const std::optional<Scalar> output_scale = scalar(call, "output_scale")) epilogue.output_scale = *output_scale;
  if (call.flag("return_amax")) epilogue.amax = static_cast<float*>(call.result_at(1).data);
}

void XlaGemm::run(const Options& options) const {
  const GemmName name(a.rank, b.rank, groups, epilogue.scales.has_value(), false);
  gemm_any(a, b, d, groups, epilogue, options);
}

std::size_t XlaGemm::plan(const Options& options, bool compiles) const {
  const GemmName name(a.rank, b.rank, groups, epilogue.scales.has_value(), false);
  const std::shared_ptr<const Plan> planned = plan_of(
      groups ? validate_groups(a, b, d, *groups, epilogue, options) : validate(a, b, d, epilogue, options), options);
  for (const Launch& launch : planned->launches) {
    if (!compiles || launch.kernel == nullptr || launch.kernel->source.expression.empty()) continue;
    if (d.device.kind == Device::Kind::cuda) {
      cuda::compile(launch.kernel->source);
    } else {
      sim::load_kernel(launch.kernel->source);
    }
  }
  return planned->workspace_bytes;
}

/// Each form's results are its data and its scales, which are stored transposed if its blocks have one row.
XlaQuantize::XlaQuantize(const XlaCall& call) : x(required_input(call, "x")), groups(groups_of(call)) {
  const std::vector<std::int32_t> forms = call.integers("forms");
  for (std::size_t index = 0; index < forms.size() / 3; ++index) {
    const Form form{forms[3 * index], forms[3 * index + 1], forms[3 * index + 2] != 0};
    const View scales = call.result_at(2 * index + 1);
    outputs.push_back(quantized(call.result_at(2 * index), form.rows == 1 ? scales.transposed() : scales, form));
  }
}

void XlaQuantize::run(const Options& options) const { quantize_any(x, groups, outputs, options); }

std::size_t XlaQuantize::plan(const Options& options) const {
  const CallName name("quantize");
  return plan_of(validate_quantize(x, groups ? &*groups : nullptr, outputs, options), options)->workspace_bytes;
}

XlaPermute::XlaPermute(const XlaCall& call)
    : source(required_input(call, "x")), target(call.result_at(0)), axes(call.integers("axes")) {}

void XlaPermute::run(const Options& options) const { permute(source, axes, target, options); }

}  // namespace raddle::detail::python
