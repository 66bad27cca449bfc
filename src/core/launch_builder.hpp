// Fills in a kernel's parameters. Binding a field to memory also declares that the kernel may touch that memory.
#pragma once

#include <optional>
#include <type_traits>

#include "kernels/lib/strided.cuh"
#include "src/core/launch.hpp"

namespace raddle::detail {

/// A pointer to const is read, and any other may be written too.
template <class T>
inline constexpr Access kAccessThrough = std::is_const_v<T> ? Access::read : Access::read_write;

/// Every `field` is a part of the parameters.
class Bindings {
 public:
  Bindings(const Bindings&) = delete;
  Bindings& operator=(const Bindings&) = delete;

  /// Only the address. The memory must be declared by allow().
  template <class T>
  void point(T* const& field, Place place) {
    if (place.slot != Slot()) launch_.pointers.push_back({offset_of(&field), place});
  }

  void allow(Place place, const Axes& axes, Access access) {
    if (place.slot != Slot() && !axes.empty()) launch_.uses.push_back({place, axes, access});
  }

  template <class T>
  void bind(T* const& field, const PlacedMatrix& memory, Access access = kAccessThrough<T>) {
    point(field, memory.place);
    allow(memory.place, memory.matrix, access);
  }

  template <class Void>
  void bind(Strided<Void>& field, const PlacedMatrix& memory, Access access = kAccessThrough<Void>) {
    point(field, memory);
    allow(memory.place, memory.matrix, access);
  }

  /// Only the address and the strides.
  template <class Void>
  void point(Strided<Void>& field, const PlacedMatrix& memory) {
    field = {nullptr, memory.matrix.row_stride, memory.matrix.column_stride, memory.matrix.batch_stride};
    point(field.data, memory.place);
  }

  template <class Void>
  void bind(Reals<Void>& field, const PlacedMatrix& memory) {
    field.type = memory.matrix.dtype;
    bind(field.matrix, memory);
  }

  void bind(Integers& field, const PlacedMatrix& memory) {
    field.wide = memory.matrix.dtype == DType::i64;
    bind(field.matrix, memory);
  }

  /// The number of the argument at `place`. Without one, the field keeps its value.
  void bind(const float& field, Place place) {
    if (place.slot != Slot()) launch_.floats.push_back({offset_of(&field), place});
  }
  void bind(const double& field, Place place) {
    if (place.slot != Slot()) launch_.doubles.push_back({offset_of(&field), place});
  }

  template <class Real>
  void bind(const BasicScalarParam<Real>& field, Place place) {
    bind(field.address, {place, packed_row(std::is_same_v<Real, double> ? DType::f64 : DType::f32, 1)});
    bind(field.value, place);
  }

  /// The memory must be declared by allow().
  void bind(const TensorMap& field, Place place, const TensorMapSpec& spec) {
    launch_.maps.push_back({offset_of(&field), place, spec});
  }

  void allow_indirectly(decltype(Launch::indirect_uses) uses) { launch_.indirect_uses = std::move(uses); }

  /// The launch so far, with the parameters as they now are.
  Launch take() {
    launch_.params.assign(params_, params_ + bytes_);
    return std::move(launch_);
  }

 protected:
  Bindings(void* params, std::size_t bytes) : params_(static_cast<const std::byte*>(params)), bytes_(bytes) {}
  ~Bindings() = default;

 private:
  template <class Field>
  [[nodiscard]] std::size_t offset_of(const Field* field) const {
    return checked_offset(static_cast<const void*>(field), sizeof(Field));  // NOLINT(bugprone-sizeof-expression)
  }
  [[nodiscard]] std::size_t checked_offset(const void* field, std::size_t bytes) const;

  Launch launch_;
  const std::byte* params_;
  std::size_t bytes_;
};

template <class Params>
struct LaunchBuilder : Bindings {
  static_assert(std::is_trivially_copyable_v<Params> && sizeof(Params) <= BoundParams::kMostBytes);
  LaunchBuilder() : Bindings(&params, sizeof(Params)) {}

  Params params{};
};

}  // namespace raddle::detail
