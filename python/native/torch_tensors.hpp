// PyTorch's tensors, streams and allocator, reached through DLPack's exchange table and Python: no libtorch is linked.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "python/native/calls.hpp"
#include "python/native/fields.hpp"

namespace raddle::detail::python {

/// Reads the tensors of a call that has bypassed the dispatcher, and so autograd, subclasses and lazy negation.
class PlainTensors {
 public:
  /// Nothing unless the object is an ordinary tensor that a view can describe.
  [[nodiscard]] std::optional<View> read(nb::handle tensor);

  /// Whether autograd must record a call on the tensors read so far.
  [[nodiscard]] bool needs_autograd() const;

 private:
  bool requires_grad_ = false;
};

/// Nothing if no view can describe the tensor.
std::optional<View> borrow(nb::handle tensor);

/// Of an operator's argument. Throws if there is none.
View view_of(nb::handle tensor, Name name);

inline std::optional<View> view_if_given(nb::handle tensor, Name name) {
  return tensor.is_none() ? std::nullopt : std::optional(view_of(tensor, name));
}

template <FieldName kName>
std::optional<View> view_in(nb::handle structure) {
  return view_if_given(field<kName>(structure), kName.text);
}

inline float* address_of_one(nb::handle tensor, Name name, Device device) {
  const View view = view_of(tensor, name);
  if (view.rank != 0 || view.dtype != DType::f32 || view.device != device) {
    refuse("{} must be a float32 scalar on the operands' device", name);
  }
  return static_cast<float*>(view.data);
}

inline bool is_number(nb::handle value) { return PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr()); }

inline Scalar scalar_of(nb::handle value, Name name, Device device) {
  if (is_number(value)) return nb::cast<double>(value);
  const View view = view_of(value, name);
  if (view.rank != 0 || (view.dtype != DType::f32 && view.dtype != DType::f64) || view.device != device) {
    refuse("{} must be a float32 or float64 scalar on the operands' device", name);
  }
  return scalar_at(view);
}

inline Groups groups_of(const View& numbers, bool are_ends) {
  return {.numbers = numbers, .kind = are_ends ? Groups::Kind::ends : Groups::Kind::sizes};
}

/// The result's type and shape, without memory.
View result_of(const View& a, const View& b, const std::optional<Groups>& groups, DType type);

/// A tensor of that shape. The rows that a mask would leave untouched are zero.
nb::object new_result(nb::handle like, const View& result, bool is_masked);

/// From a torch.dtype; nothing for any other value, or for a type that raddle lacks.
std::optional<DType> dtype_from(nb::handle type);

/// A new packed tensor. `like` is any tensor on `device`.
nb::object new_tensor(nb::handle like, Device device, std::span<const std::int64_t> shape, DType type);

/// PyTorch's on that device; null on the host.
void* current_stream(Device device);

/// The options of a call on the device of `like`: PyTorch's current stream, and scratch from its allocator.
///
/// Destroy it, with the GIL held, once the work is queued. That frees the scratch, which PyTorch hands out again only
/// to later work on the same stream.
class TorchOptions {
 public:
  TorchOptions(nb::handle fields, nb::handle like, Device device);
  TorchOptions(const TorchOptions&) = delete;
  TorchOptions& operator=(const TorchOptions&) = delete;

  [[nodiscard]] Options& get() { return options_; }

 private:
  void* allocate(std::size_t bytes);

  Options options_;
  nb::handle like_;
  Device device_;
  nb::object scratch_;
};

}  // namespace raddle::detail::python
