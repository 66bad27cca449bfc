// PyTorch's tensors, streams and allocator, reached through DLPack's exchange table and Python: no libtorch is linked.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "python/native/module.hpp"
#include "raddle/grouped.hpp"
#include "raddle/view.hpp"

namespace raddle::detail::python {

/// Reads the tensors of one call.
class TensorReader {
 public:
  /// A call that comes `from_dispatcher` has been through autograd, subclasses and lazy negation. Any other has not, so
  /// it takes only ordinary tensors, and must ask needs_autograd().
  explicit TensorReader(bool from_dispatcher);

  /// Nothing if the object is no such tensor, or if no view can describe it.
  [[nodiscard]] std::optional<View> read(nb::handle tensor);

  /// Whether autograd must record a call on the tensors read so far.
  [[nodiscard]] bool needs_autograd() const;

 private:
  bool from_dispatcher_;
  bool requires_grad_ = false;
};

inline bool is_matrices(const std::optional<View>& view) { return view && (view->rank == 2 || view->rank == 3); }

inline Groups groups_of(const View& numbers, bool are_ends) {
  return {.numbers = numbers, .kind = are_ends ? Groups::Kind::ends : Groups::Kind::sizes};
}

/// The fields of the options, which start at `first` among an operator's arguments.
inline nb::tuple options_at(const nb::tuple& arguments, int first) {
  return nb::make_tuple(arguments[first], arguments[first + 1], arguments[first + 2], arguments[first + 3]);
}

/// Reads a call's tensors, and remembers whether it had to decline one.
class Views {
 public:
  View read(nb::handle tensor) {
    const std::optional<View> view = reader_.read(tensor);
    declined_ = declined_ || !view;
    return view.value_or(View());
  }

  std::optional<View> read_optional(nb::handle tensor) {
    return tensor.is_none() ? std::nullopt : std::optional(read(tensor));
  }

  std::optional<Groups> groups(nb::handle numbers, bool are_ends) {
    return numbers.is_none() ? std::nullopt : std::optional(groups_of(read(numbers), are_ends));
  }

  float* scalar(nb::handle tensor, Device device) {
    const View view = read(tensor);
    declined_ = declined_ || view.rank != 0 || view.dtype != DType::f32 || view.device != device;
    return static_cast<float*>(view.data);
  }

  [[nodiscard]] bool declined() const { return declined_; }

 private:
  TensorReader reader_{true};
  bool declined_ = false;
};

/// From a torch.dtype; nothing for any other value, or for a type that raddle lacks.
std::optional<DType> dtype_from(nb::handle type);

/// A new packed tensor. `like` is any tensor on `device`.
nb::object new_tensor(nb::handle like, Device device, std::span<const std::int64_t> shape, DType type);

/// The options of a call on the device of `like`: PyTorch's current stream, and scratch from its allocator.
///
/// Destroy it, with the GIL held, once the work is queued. That frees the scratch, which PyTorch hands out again only
/// to later work on the same stream.
class TorchOptions {
 public:
  TorchOptions(const nb::tuple& fields, nb::handle like, Device device);
  TorchOptions(const TorchOptions&) = delete;
  TorchOptions& operator=(const TorchOptions&) = delete;

  [[nodiscard]] const Options& get() const { return options_; }

 private:
  void* allocate(std::size_t bytes);

  Options options_;
  nb::handle like_;
  Device device_;
  nb::object scratch_;
};

}  // namespace raddle::detail::python
