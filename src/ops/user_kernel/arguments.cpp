#include "src/ops/user_kernel/arguments.hpp"

#include <optional>

#include "kernels/lib/cuda/signature.cuh"
#include "src/core/checks.hpp"
#include "src/core/convert.hpp"
#include "src/ops/user_kernel/tensor_map.hpp"

namespace raddle::detail {
namespace {

using Kind = Parameter::Kind;

constexpr auto kWrongType = Error::Kind::unsupported_type;

std::optional<ConstView> view_in(const KernelArgument& argument) {
  const auto& value = argument.value;
  if (const auto* view = std::get_if<View>(&value)) return *view;
  if (const auto* view = std::get_if<ConstView>(&value)) return *view;
  if (const auto* other = std::get_if<ReinterpretedView>(&value)) return other->view;
  if (const auto* map = std::get_if<TensorMapArgument>(&value)) return map->tensor;
  return std::nullopt;
}

const char* noun_of(const KernelArgument& argument) {
  if (std::holds_alternative<TensorMapArgument>(argument.value)) return "a tensor map";
  if (view_in(argument)) return "a tensor";
  if (std::holds_alternative<double>(argument.value)) return "a float";
  return std::holds_alternative<std::nullptr_t>(argument.value) ? "null" : "an integer";
}

bool is_integer(Kind kind) { return kind <= Kind::unsigned_integer; }

/// As "f32", "u8" or "bool".
std::string name_of(Parameter number) {
  if (number.kind == Kind::boolean) return "bool";
  const char* const prefix = number.kind == Kind::bfloat           ? "bf"
                             : number.kind == Kind::floating       ? "f"
                             : number.kind == Kind::signed_integer ? "i"
                                                                   : "u";
  return fmt::format("{}{}", prefix, 8 * number.bytes);
}

/// Bytes are all that a kernel knows of fp8.
Parameter elements_of(const KernelArgument& argument, DType type) {
  const auto* other = std::get_if<ReinterpretedView>(&argument.value);
  if (other != nullptr) {
    return {other->as == ReinterpretedView::As::floats ? Kind::floating : Kind::signed_integer, size_of(type)};
  }
  return {type == DType::bf16 ? Kind::bfloat : is_float(type) ? Kind::floating : Kind::signed_integer, size_of(type)};
}

class Binder {
 public:
  Binder(const KernelArgument& argument, Parameter parameter, std::string name)
      : argument_(argument), parameter_(parameter), name_(std::move(name)) {}

  /// Returns whether the kernel may write through it.
  bool bind_pointer(TensorMap& bytes) const {
    if (std::holds_alternative<std::nullptr_t>(argument_.value)) return false;
    const std::optional<ConstView> view = view_in(argument_);
    if (!view || std::holds_alternative<TensorMapArgument>(argument_.value)) refuse_kind("a tensor");
    if (std::holds_alternative<ConstView>(argument_.value) && !parameter_.is_const) {
      refuse<kWrongType>("{} is a ConstView, but the kernel takes a pointer through which it may write", name_);
    }
    const Parameter elements = elements_of(argument_, view->dtype);
    const bool same_kind =
        elements.kind == parameter_.kind || (is_integer(elements.kind) && is_integer(parameter_.kind));
    if (parameter_.kind < Kind::tensor_map && (!same_kind || elements.bytes != parameter_.bytes)) {
      refuse<kWrongType>("{} has elements of {}, but the kernel takes a pointer to {}", name_, name_of(elements),
                         name_of(parameter_));
    }
    if (reinterpret_cast<std::uintptr_t>(view->data) % static_cast<u32>(parameter_.alignment) != 0) {
      refuse("{} starts at {}, but the kernel's pointer must be a multiple of {} bytes", name_, view->data,
             parameter_.alignment);
    }
    write_as(&bytes, view->data);
    return !parameter_.is_const;
  }

  void bind_integer(TensorMap& bytes) const {
    const auto* const negative = std::get_if<std::int64_t>(&argument_.value);
    const auto* const natural = std::get_if<std::uint64_t>(&argument_.value);
    if (negative == nullptr && natural == nullptr) refuse_kind("an integer");
    const bool is_signed = parameter_.kind == Kind::signed_integer;
    const u64 most =
        parameter_.kind == Kind::boolean ? 1 : ~u64{0} >> (64 - 8 * parameter_.bytes + (is_signed ? 1 : 0));
    const u64 bits = natural != nullptr ? *natural : static_cast<u64>(*negative);
    const bool is_negative = negative != nullptr && *negative < 0;
    if (is_negative ? !is_signed || ~bits > most : bits > most) {
      refuse("{} is {}{}, which does not fit the kernel's {}", name_, is_negative ? "-" : "",
             is_negative ? 0 - bits : bits, name_of(parameter_));
    }
    write_as(&bytes, bits);  // the low bytes come first
  }

  void bind_float(TensorMap& bytes) const {
    const double number = std::visit(
        [&]<class T>(const T& value) -> double {
          if constexpr (std::is_arithmetic_v<T>) return static_cast<double>(value);
          refuse_kind("a number");
        },
        argument_.value);
    if (parameter_.bytes == 8) return write_as(&bytes, number);
    store_element(parameter_.kind == Kind::bfloat ? DType::bf16
                  : parameter_.bytes == 2         ? DType::f16
                                                  : DType::f32,
                  &bytes, number);
  }

  [[nodiscard]] TensorMapSpec map_spec() const {
    const auto* const map = std::get_if<TensorMapArgument>(&argument_.value);
    if (map == nullptr) refuse_kind("a tensor map");
    return checked_spec(*map, name_);
  }

 private:
  [[noreturn]] void refuse_kind(const char* wanted) const {
    refuse<kWrongType>("{} is {}, but the kernel takes {} there", name_, noun_of(argument_), wanted);
  }

  const KernelArgument& argument_;
  Parameter parameter_;
  std::string name_;
};

}  // namespace

Device device_of(std::span<const KernelArgument> arguments) {
  std::optional<Device> device;
  std::string first;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    std::optional<ConstView> view = view_in(arguments[index]);
    if (!view) continue;
    const std::string name = fmt::format("argument {}", index + 1);
    if (!device) first = name;
    device = device.value_or(view->device);
    check_view(name.c_str(), *view, *device, first.c_str());
  }
  return device && device->kind == Device::Kind::cuda ? *device : Device::sim();
}

BoundArguments bind_arguments(std::span<const KernelArgument> arguments, std::span<const int> codes,
                              std::span<const DeclaredParameter> declared, BoundParams::Encode encode) {
  if (arguments.size() != codes.size()) {
    refuse<kWrongType>("the kernel takes {} argument{}, but was given {}", codes.size(), codes.size() == 1 ? "" : "s",
                       arguments.size());
  }
  const bool is_declared = declared.size() == codes.size();
  BoundArguments bound{std::vector<TensorMap>(codes.size()), {}};
  for (std::size_t index = 0; index < codes.size(); ++index) {
    const Parameter parameter = Parameter::from_code(codes[index]);
    const std::string name = is_declared ? fmt::format("argument {} ({})", index + 1, declared[index].name)
                                         : fmt::format("argument {}", index + 1);
    const Binder binder(arguments[index], parameter, name);
    TensorMap& bytes = bound.parameters[index];
    bool writable = true;
    if (parameter.is_pointer()) {
      writable = binder.bind_pointer(bytes);
    } else if (is_integer(parameter.kind)) {
      binder.bind_integer(bytes);
    } else if (parameter.kind == Kind::tensor_map) {
      if (is_declared && !declared[index].is_grid_constant) {
        refuse("{} must be declared `const __grid_constant__`, or TMA would be given a copy that it cannot read", name);
      }
      bytes = encode(binder.map_spec());
    } else if (parameter.kind == Kind::other) {
      refuse<kWrongType>("{} has a type that a launch cannot pass: it must be a pointer, a number or a TensorMap",
                         name);
    } else {
      binder.bind_float(bytes);
    }
    const std::optional<ConstView> view = view_in(arguments[index]);
    if (view) bound.tensors.push_back({index, name, *view, writable ? Access::read_write : Access::read});
  }
  return bound;
}

}  // namespace raddle::detail
