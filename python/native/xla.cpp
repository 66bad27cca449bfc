// Handlers for XLA's foreign function interface, which is all headers: JAX is not linked.
//
// XLA tells a handler no layouts, so raddle.jax demands row-major for every buffer and marks transposes by attributes.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <xla/ffi/api/ffi.h>

#include "python/native/fp8.hpp"
#include "python/native/module.hpp"
#include "raddle/raddle.hpp"
#include "src/api/steps_for.hpp"
#include "src/cuda/compiler.hpp"
#include "src/plan/names.hpp"
#include "src/plan/validate_groups.hpp"
#include "src/sim/host_compiler.hpp"

namespace raddle::detail::python {
namespace {

namespace ffi = xla::ffi;

template <class T>
T value_of(ffi::ErrorOr<T> result) {
  if (result.has_error()) throw Error(Error::Kind::invalid_argument, result.error().message());
  return *result;
}

template <class Enum>
Enum named(std::string_view name) {
  if (const std::optional<Enum> value = parse_name<Enum>(name)) return *value;
  throw Error(Error::Kind::invalid_argument, "raddle does not know the name '" + std::string(name) + "'");
}

DType type_of(ffi::DataType type) {
  switch (type) {
    case ffi::F16:
      return DType::f16;
    case ffi::BF16:
      return DType::bf16;
    case ffi::F32:
      return DType::f32;
    case ffi::S8:
      return DType::i8;
    case ffi::S32:
      return DType::i32;
    case ffi::S64:
      return DType::i64;
    case ffi::F8E4M3FN:
      return DType::e4m3;
    case ffi::F8E5M2:
      return DType::e5m2;
    default:
      throw Error(Error::Kind::unsupported_type, "XLA passed a buffer of a type that raddle lacks");
  }
}

View packed(void* data, DType type, std::span<const std::int64_t> shape, Device device) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return {data, type, shape, strides, device};
}

View view_of(const ffi::AnyBuffer& buffer, Device device) {
  const auto shape = buffer.dimensions();
  return packed(buffer.untyped_data(), type_of(buffer.element_type()), {shape.begin(), shape.size()}, device);
}

View input_at(std::size_t index, const ffi::RemainingArgs& inputs, Device device) {
  return view_of(value_of(inputs.get<ffi::AnyBuffer>(index)), device);
}

View result_at(std::size_t index, const ffi::RemainingRets& results, Device device) {
  return view_of(*value_of(results.get<ffi::AnyBuffer>(index)), device);
}

Options options_of(const ffi::Dictionary& attributes) {
  Options options;
  options.batch_invariant = value_of(attributes.get<bool>("batch_invariant"));
  options.sm_limit = value_of(attributes.get<std::int32_t>("sm_limit"));
  options.kernel = value_of(attributes.get<std::string_view>("kernel"));
  options.allow_tf32 = value_of(attributes.get<bool>("allow_tf32"));
  return options;
}

/// A, which is input 0, or B.
View factor_at(std::size_t index, const ffi::RemainingArgs& inputs, const ffi::Dictionary& attributes, Device device) {
  const View stored = input_at(index, inputs, device);
  return value_of(attributes.get<bool>(index == 0 ? "transpose_a" : "transpose_b")) ? stored.transposed() : stored;
}

/// Takes those of C, bias, alpha and beta that the attributes announce, from input `used` on, and counts them.
Epilogue epilogue_at(std::size_t& used, const ffi::RemainingArgs& inputs, const ffi::Dictionary& attributes,
                     Device device) {
  const auto next = [&] { return input_at(used++, inputs, device); };
  const auto flag = [&](std::string_view name) { return value_of(attributes.get<bool>(name)); };
  const auto scalar = [&](std::string_view on_device, std::string_view number) {
    return flag(on_device) ? Scalar::on_device(static_cast<const float*>(next().data))
                           : Scalar(value_of(attributes.get<float>(number)));
  };

  Epilogue epilogue{.activation = named<Activation>(value_of(attributes.get<std::string_view>("activation")))};
  if (flag("has_c")) epilogue.c = next();
  if (flag("has_bias")) epilogue.bias = next();
  epilogue.alpha = scalar("has_alpha", "alpha");
  epilogue.beta = scalar("has_beta", "beta");
  return epilogue;
}

/// The inputs are A and B, then the epilogue's.
void run_matmul(const ffi::RemainingArgs& inputs, const ffi::RemainingRets& results, const ffi::Dictionary& attributes,
                Device device, const Options& options) {
  std::size_t used = 2;
  gemm(factor_at(0, inputs, attributes, device), factor_at(1, inputs, attributes, device),
       result_at(0, results, device), epilogue_at(used, inputs, attributes, device), options);
}

Groups::Kind kind_named(std::string_view name) {
  if (name == "sizes") return Groups::Kind::sizes;
  return name == "offsets" ? Groups::Kind::ends : Groups::Kind::borders;
}

/// The inputs are A, B, the groups' numbers and perhaps a bias.
void run_grouped(const ffi::RemainingArgs& inputs, const ffi::RemainingRets& results, const ffi::Dictionary& attributes,
                 Device device, const Options& options) {
  const auto input = [&](std::size_t index) { return input_at(index, inputs, device); };
  const Groups groups{.numbers = input(2), .kind = kind_named(value_of(attributes.get<std::string_view>("kind")))};
  Epilogue epilogue;
  if (inputs.size() > 3) epilogue.bias = input(3);
  const View d = result_at(0, results, device);
  grouped_gemm(factor_at(0, inputs, attributes, device), factor_at(1, inputs, attributes, device), d, groups, epilogue,
               options);
}

/// The groups whose numbers are input `index`, unless the attribute "kind" is empty.
std::optional<Groups> groups_at(std::size_t index, const ffi::RemainingArgs& inputs, const ffi::Dictionary& attributes,
                                Device device) {
  const std::string_view kind = value_of(attributes.get<std::string_view>("kind"));
  if (kind.empty()) return std::nullopt;
  return Groups{.numbers = input_at(index, inputs, device), .kind = kind_named(kind)};
}

/// The inputs are A, B, perhaps the groups' numbers, the epilogue's, and then the extras that are arrays. Extra I is
/// called "name_I", and if it is a number, that is "number_I".
void run_expression(const ffi::RemainingArgs& inputs, const ffi::RemainingRets& results,
                    const ffi::Dictionary& attributes, Device device, const Options& options) {
  const auto input = [&](std::size_t index) { return input_at(index, inputs, device); };
  const auto text = [&](std::string_view name) {
    return std::string(value_of(attributes.get<std::string_view>(name)));
  };
  const std::optional<Groups> groups = groups_at(2, inputs, attributes, device);
  std::size_t used = groups ? 3 : 2;
  Epilogue epilogue = epilogue_at(used, inputs, attributes, device);
  Expression& expression = epilogue.expression.emplace(Expression{text("text")});
  for (int index = 0; attributes.contains("name_" + std::to_string(index)); ++index) {
    const std::string name = text("name_" + std::to_string(index));
    const std::string number = "number_" + std::to_string(index);
    expression.extras.push_back(attributes.contains(number) ? Extra{name, value_of(attributes.get<float>(number))}
                                                            : Extra{name, input(used++)});
  }
  gemm_any(input(0), input(1), result_at(0, results, device), groups, epilogue, options);
}

/// The inputs are A, B's transpose, the transpose of A's scales and B's scales, which are the orders that the kernels
/// read best. Then come those of the groups' numbers, the bias and the output's scale that the attributes announce. A
/// second result is amax.
void run_scaled(const ffi::RemainingArgs& inputs, const ffi::RemainingRets& results, const ffi::Dictionary& attributes,
                Device device, const Options& common) {
  const auto input = [&](std::size_t index) { return input_at(index, inputs, device); };
  const auto flag = [&](std::string_view name) { return value_of(attributes.get<bool>(name)); };
  const auto recipe = named<Recipe>(value_of(attributes.get<std::string_view>("recipe")));
  Epilogue epilogue{.scales = Scales{recipe, input(2).transposed(), input(3)}};
  std::optional<Groups> groups = groups_at(4, inputs, attributes, device);
  if (groups) groups->padded = flag("padded");
  std::size_t used = groups ? 5 : 4;
  if (flag("has_bias")) epilogue.bias = input(used++);
  if (flag("has_output_scale")) epilogue.output_scale = Scalar::on_device(static_cast<const float*>(input(used).data));
  if (results.size() > 1) epilogue.amax = static_cast<float*>(result_at(1, results, device).data);
  Options options = common;
  options.fast_accum = flag("fast_accum");
  gemm_any(input(0), input(1).transposed(), result_at(0, results, device), groups, epilogue, options);
}

/// The inputs are x and perhaps the groups' numbers. Each form's results are its data and its scales, which are stored
/// transposed if its blocks have one row.
void run_quantize(const ffi::RemainingArgs& inputs, const ffi::RemainingRets& results,
                  const ffi::Dictionary& attributes, Device device, const Options& options) {
  const auto forms = value_of(attributes.get<ffi::Span<const std::int32_t>>("forms"));
  std::vector<Quantized> outputs;
  for (std::size_t index = 0; index < forms.size() / 3; ++index) {
    const std::span<const std::int32_t, 3> form(forms.begin() + 3 * index, 3);
    const View scales = result_at(2 * index + 1, results, device);
    outputs.push_back(
        quantized(result_at(2 * index, results, device), form[0] == 1 ? scales.transposed() : scales, form));
  }
  quantize_any(input_at(0, inputs, device), groups_at(1, inputs, attributes, device), outputs, options);
}

/// As any of the library's types of that size.
View bits_of(const ffi::AnyBuffer& buffer, Device device) {
  const auto shape = buffer.dimensions();
  for (const DType type : {DType::i8, DType::f16, DType::i32, DType::i64}) {
    if (static_cast<std::size_t>(size_of(type)) != ffi::ByteWidth(buffer.element_type())) continue;
    return packed(buffer.untyped_data(), type, {shape.begin(), shape.size()}, device);
  }
  throw Error(Error::Kind::unsupported_type, "XLA passed elements that are not of 1, 2, 4 or 8 bytes");
}

void run_permute(const ffi::RemainingArgs& inputs, const ffi::RemainingRets& results, const ffi::Dictionary& attributes,
                 Device device, const Options& options) {
  const auto axes = value_of(attributes.get<ffi::Span<const std::int32_t>>("axes"));
  permute(bits_of(value_of(inputs.get<ffi::AnyBuffer>(0)), device), {axes.begin(), axes.size()},
          bits_of(*value_of(results.get<ffi::AnyBuffer>(0)), device), options);
}

ffi::ErrorCode code_for(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::invalid_argument:
    case Error::Kind::unsupported_type:
    case Error::Kind::no_kernel:
      return ffi::ErrorCode::kInvalidArgument;
    case Error::Kind::unavailable:
      return ffi::ErrorCode::kFailedPrecondition;
    case Error::Kind::out_of_memory:
      return ffi::ErrorCode::kResourceExhausted;
    case Error::Kind::failed:
      break;
  }
  return ffi::ErrorCode::kInternal;
}

/// No exception may reach XLA.
template <class Work>
ffi::Error reported(const Work& work) {
  try {
    work();
    return ffi::Error::Success();
  } catch (const Error& error) {
    return {code_for(error.kind()), error.what()};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

using Operation = decltype(run_matmul);

template <Operation& kRun>
ffi::Error on_cpu(ffi::RemainingArgs inputs, ffi::RemainingRets results, ffi::Dictionary attributes) {
  return reported([&] { kRun(inputs, results, attributes, host_device(), options_of(attributes)); });
}

/// The scratch goes back when the handler returns. XLA hands it out again only to later work on the stream.
template <Operation& kRun>
ffi::Error on_cuda(ffi::RemainingArgs inputs, ffi::RemainingRets results, ffi::Dictionary attributes, void* stream,
                   std::int32_t index, ffi::ScratchAllocator scratch) {
  return reported([&] {
    Options options = options_of(attributes);
    options.stream = stream;
    options.allocator = [&](std::size_t bytes) { return scratch.Allocate(bytes, 16).value_or(nullptr); };
    kRun(inputs, results, attributes, Device::cuda(index), options);
  });
}

auto cpu_binding() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs(); }

auto cuda_binding() {
  return cpu_binding().Ctx<ffi::PlatformStream<void*>>().Ctx<ffi::DeviceOrdinal>().Ctx<ffi::ScratchAllocator>();
}

template <Operation& kRun>
void add_handlers(nb::list& all, const char* target) {
  XLA_FFI_DEFINE_HANDLER(kCpu, on_cpu<kRun>, cpu_binding());
  XLA_FFI_DEFINE_HANDLER(kCuda, on_cuda<kRun>, cuda_binding());
  all.append(nb::make_tuple(target, "cpu", nb::capsule(reinterpret_cast<void*>(kCpu))));
  all.append(nb::make_tuple(target, "CUDA", nb::capsule(reinterpret_cast<void*>(kCuda))));
}

nb::list handlers() {
  nb::list all;
  add_handlers<run_matmul>(all, "raddle_matmul");
  add_handlers<run_grouped>(all, "raddle_grouped");
  add_handlers<run_expression>(all, "raddle_expression");
  add_handlers<run_scaled>(all, "raddle_scaled");
  add_handlers<run_quantize>(all, "raddle_quantize");
  add_handlers<run_permute>(all, "raddle_permute");
  return all;
}

using Described = std::tuple<std::string, std::vector<std::int64_t>>;  // a type's name and a shape

View described_view(const Described& operand, bool on_gpu) {
  const auto& [type, shape] = operand;
  return packed(nullptr, named<DType>(type), shape, on_gpu ? Device::cuda() : host_device());
}

/// A handler's errors reach Python late and all as one type, so raddle.jax asks here while it traces and lowers.
void check_matmul(const Described& a, const Described& b, const Described& d, const std::optional<Described>& c,
                  const std::optional<Described>& bias, double beta, const std::string& activation,
                  const nb::tuple& option_fields, bool on_gpu) {
  const auto view = [on_gpu](const Described& operand) { return described_view(operand, on_gpu); };
  Epilogue epilogue{.beta = beta, .activation = named<Activation>(activation)};
  if (c) epilogue.c = view(*c);
  if (bias) epilogue.bias = view(*bias);
  plan(view(a), view(b), view(d), epilogue, options_from(option_fields));
}

void check_grouped(const Described& d, const std::vector<Described>& inputs, const std::string& kind, bool transpose_a,
                   bool transpose_b, const nb::tuple& option_fields, bool on_gpu) {
  const auto input = [&](std::size_t index) { return described_view(inputs.at(index), on_gpu); };
  Epilogue epilogue;
  if (inputs.size() > 3) epilogue.bias = input(3);
  grouped_plan(transpose_a ? input(0).transposed() : input(0), transpose_b ? input(1).transposed() : input(1),
               described_view(d, on_gpu), {.numbers = input(2), .kind = kind_named(kind)}, epilogue,
               options_from(option_fields));
}

/// Also compiles the kernel, which the handler then finds in the cache. An extra without a description is a number.
void check_expression(const Described& d, const std::map<std::string, Described>& inputs, const std::string& kind,
                      double beta, const std::string& activation, const std::string& text,
                      const std::vector<std::tuple<std::string, std::optional<Described>>>& extras,
                      const nb::tuple& option_fields, bool on_gpu) {
  const auto input = [&](const char* name) { return described_view(inputs.at(name), on_gpu); };
  Expression expression{text};
  for (const auto& [name, array] : extras) {
    expression.extras.push_back(array ? Extra{name, described_view(*array, on_gpu)} : Extra{name, 0.0});
  }
  Epilogue epilogue{.beta = beta, .activation = named<Activation>(activation), .expression = expression};
  if (inputs.contains("c")) epilogue.c = input("c");
  if (inputs.contains("bias")) epilogue.bias = input("bias");
  const Options options = options_from(option_fields);
  const View result = described_view(d, on_gpu);

  const nb::gil_scoped_release released;
  const Call call = kind.empty() ? validate(input("a"), input("b"), result, epilogue, options, Purpose::plan)
                                 : validate_groups(input("a"), input("b"), result, {input("numbers"), kind_named(kind)},
                                                   epilogue, options, Purpose::plan);
  if (on_gpu && cuda_device_count() == 0) return;  // an export for another machine
  const std::shared_ptr<const StepList> plan = steps_for(call, options);
  for (const Step& step : plan->steps) {
    if (step.kernel.epilogue.expression == 0) continue;
    if (on_gpu) {
      cuda::compile(kernel_source(step.kernel));
    } else {
      sim::load_kernel(kernel_source(step.kernel));
    }
  }
}

}  // namespace

void bind_xla(nb::module_& module) {
  module.def("xla_handlers", handlers);
  const auto given = nb::arg();
  const auto optional = nb::arg().none();
  module.def("check_matmul", check_matmul, given, given, given, optional, optional, given, given, given, given);
  module.def("check_grouped", check_grouped);
  module.def("check_expression", check_expression);
}

}  // namespace raddle::detail::python
