// Handlers for XLA's foreign function interface, which is all headers: JAX is not linked.
#include <xla/ffi/api/ffi.h>

#include <atomic>

#include "python/native/module.hpp"
#include "python/native/xla_call.hpp"

namespace raddle::detail::python {
namespace {

namespace ffi = xla::ffi;

std::atomic<std::uint64_t> handled = 0;

template <class T>
T value_of(ffi::ErrorOr<T> result) {
  if (result.has_error()) throw Error(Error::Kind::invalid_argument, result.error().message());
  return *result;
}

/// A type that only a copy takes passes for any of the library's types of its size.
DType type_of(ffi::DataType type) {
  switch (type) {
    case ffi::F16:
      return DType::f16;
    case ffi::BF16:
      return DType::bf16;
    case ffi::F32:
      return DType::f32;
    case ffi::F64:
      return DType::f64;
    case ffi::F8E4M3FN:
      return DType::e4m3;
    case ffi::F8E5M2:
      return DType::e5m2;
    default:
      break;
  }
  for (const DType bits : {DType::i8, DType::f16, DType::i32, DType::i64}) {
    if (static_cast<std::size_t>(size_of(bits)) == ffi::ByteWidth(type)) return bits;
  }
  throw Error(Error::Kind::unsupported_type, "XLA passed elements that are not of 1, 2, 4 or 8 bytes");
}

class RunningCall final : public XlaCall {
 public:
  RunningCall(ffi::RemainingArgs inputs, ffi::RemainingRets results, ffi::Dictionary attributes, Device device)
      : inputs_(inputs), results_(results), attributes_(attributes), device_(device) {}

  [[nodiscard]] View input_at(std::size_t index) const override {
    return view(value_of(inputs_.get<ffi::AnyBuffer>(index)));
  }
  [[nodiscard]] View result_at(std::size_t index) const override { return view(result(index)); }
  [[nodiscard]] std::optional<std::int32_t> integer(const std::string& name) const override {
    return find<std::int32_t>(name);
  }
  [[nodiscard]] std::optional<double> number(const std::string& name) const override { return find<double>(name); }
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const override {
    return std::optional<std::string>(find<std::string_view>(name));
  }
  [[nodiscard]] std::vector<std::int32_t> integers(const std::string& name) const override {
    const auto values = value_of(attributes_.get<ffi::Span<const std::int32_t>>(name));
    return {values.begin(), values.end()};
  }

  /// The last result, if the plan that was made while lowering needed one.
  [[nodiscard]] std::span<std::byte> workspace() const {
    if (!flag("has_workspace")) return {};
    const ffi::AnyBuffer buffer = result(results_.size() - 1);
    return {static_cast<std::byte*>(buffer.untyped_data()), buffer.size_bytes()};
  }

 private:
  template <class T>
  [[nodiscard]] std::optional<T> find(const std::string& name) const {
    if (!attributes_.contains(name)) return std::nullopt;
    return value_of(attributes_.get<T>(name));
  }

  [[nodiscard]] ffi::AnyBuffer result(std::size_t index) const {
    return *value_of(results_.get<ffi::AnyBuffer>(index));
  }

  [[nodiscard]] View view(const ffi::AnyBuffer& buffer) const {
    const auto shape = buffer.dimensions();
    return packed(buffer.untyped_data(), type_of(buffer.element_type()), {shape.begin(), shape.size()}, device_);
  }

  ffi::RemainingArgs inputs_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
  Device device_;
};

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
  handled.fetch_add(1, std::memory_order_relaxed);
  try {
    work();
    return ffi::Error::Success();
  } catch (const Error& error) {
    return {code_for(error.kind()), error.what()};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

/// Uses only buffers of the call, so XLA may capture it in a CUDA graph. The plan can have changed since the call was
/// lowered, as on a GPU of another model. If it outgrows the buffer, the library's own workspace, which is safe to
/// capture too, serves instead. The allocator is asked before anything is launched.
template <class Operation>
void run_planned(const RunningCall& call, void* stream) {
  struct Outgrown {};
  const Operation operation(call);
  const std::span<std::byte> workspace = call.workspace();
  Options options = call.options();
  options.stream = stream;
  options.allocator = [&](std::size_t bytes) {
    if (bytes > workspace.size()) throw Outgrown{};
    return workspace.data();
  };
  try {
    operation.run(options);
  } catch (const Outgrown&) {
    options.allocator = nullptr;
    operation.run(options);
  }
}

template <class Operation>
ffi::Error on_cpu(ffi::RemainingArgs inputs, ffi::RemainingRets results, ffi::Dictionary attributes) {
  return reported([&] { run_planned<Operation>({inputs, results, attributes, host_device()}, nullptr); });
}

template <class Operation>
ffi::Error on_cuda(ffi::RemainingArgs inputs, ffi::RemainingRets results, ffi::Dictionary attributes, void* stream,
                   std::int32_t index) {
  return reported([&] { run_planned<Operation>({inputs, results, attributes, Device::cuda(index)}, stream); });
}

/// For a call whose shapes or GPU were unknown while it was lowered. XLA takes the scratch back when the handler
/// returns, and hands it to later work on the stream, so a graph that replayed this call would overwrite that work's
/// memory.
template <class Operation>
ffi::Error on_cuda_unplanned(ffi::RemainingArgs inputs, ffi::RemainingRets results, ffi::Dictionary attributes,
                             void* stream, std::int32_t index, ffi::ScratchAllocator scratch) {
  return reported([&] {
    const RunningCall call(inputs, results, attributes, Device::cuda(index));
    Options options = call.options();
    options.stream = stream;
    options.allocator = [&](std::size_t bytes) { return scratch.Allocate(bytes, 16).value_or(nullptr); };
    Operation(call).run(options);
  });
}

auto cpu_binding() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs(); }
auto cuda_binding() { return cpu_binding().Ctx<ffi::PlatformStream<void*>>().Ctx<ffi::DeviceOrdinal>(); }
auto unplanned_binding() { return cuda_binding().Ctx<ffi::ScratchAllocator>(); }

template <class Operation>
void add_handlers(nb::list& all, const std::string& target) {
  XLA_FFI_DEFINE_HANDLER(kCpu, on_cpu<Operation>, cpu_binding());
  XLA_FFI_DEFINE_HANDLER(kCuda, on_cuda<Operation>, cuda_binding(), {ffi::Traits::kCmdBufferCompatible});
  XLA_FFI_DEFINE_HANDLER(kUnplanned, on_cuda_unplanned<Operation>, unplanned_binding());
  const auto add = [&](const std::string& name, const char* platform, XLA_FFI_Handler* handler) {
    all.append(nb::make_tuple(name.c_str(), platform, nb::capsule(reinterpret_cast<void*>(handler))));
  };
  add(target, "cpu", kCpu);
  add(target, "CUDA", kCuda);
  add(target + "_unplanned", "CUDA", kUnplanned);
}

nb::list handlers() {
  nb::list all;
  // The GEMMs share their handlers. Their names tell them apart in XLA's programs and profiles.
  for (const char* target : {"raddle_matmul", "raddle_grouped", "raddle_scaled"}) add_handlers<XlaGemm>(all, target);
  add_handlers<XlaQuantize>(all, "raddle_quantize");
  add_handlers<XlaPermute>(all, "raddle_permute");
  return all;
}

}  // namespace

void bind_xla(nb::module_& module) {
  module.def("xla_handlers", handlers);
  module.def("xla_calls_handled", [] { return handled.load(); });
  bind_xla_plan(module);
}

}  // namespace raddle::detail::python
