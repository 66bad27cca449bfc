// Non-owning strided views of the caller's memory.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <type_traits>
#include <utility>

#include "raddle/dtype.hpp"

namespace raddle {

/// Where a view's memory lives, and so which back end runs the call.
struct Device {
  enum class Kind : unsigned char { cpu, cuda, sim };

  Kind kind = Kind::cpu;
  int index = 0;

  /// Host memory, multiplied by plain threaded loops.
  static constexpr Device cpu() { return {Kind::cpu, 0}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }
  /// Host memory, multiplied by the GPU kernels on a simulated Hopper.
  static constexpr Device sim() { return {Kind::sim, 0}; }

  friend constexpr bool operator==(const Device&, const Device&) = default;
};

/// The number of GPUs: 0 without a driver.
int cuda_device_count() noexcept;

/// The most axes that a view may have.
inline constexpr int kMaxRank = 8;

namespace detail {
/// Throws unless there is one stride for each extent and at most kMaxRank of them.
void check_rank(std::size_t extents, std::size_t strides);
}  // namespace detail

/// `data` is the element at index zero. Strides count elements and may be zero or negative.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  DType dtype = DType::f32;
  Device device;
  int rank = 0;
  std::array<std::int64_t, kMaxRank> shape{};
  std::array<std::int64_t, kMaxRank> strides{};

  BasicView() = default;

  BasicView(Void* first, DType type, std::span<const std::int64_t> extents, std::span<const std::int64_t> steps,
            Device where)
      : data(first), dtype(type), device(where), rank(static_cast<int>(extents.size())) {
    detail::check_rank(extents.size(), steps.size());
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      shape[axis] = extents[axis];
      strides[axis] = steps[axis];
    }
  }

  BasicView(Void* first, DType type, std::initializer_list<std::int64_t> extents,
            std::initializer_list<std::int64_t> steps, Device where)
      : BasicView(first, type, std::span(extents.begin(), extents.size()), std::span(steps.begin(), steps.size()),
                  where) {}

  /// A writable view serves wherever a read-only one does.
  template <class Other>
  requires(std::is_const_v<Void> && !std::is_const_v<Other>)
      BasicView(const BasicView<Other>& other)  // NOLINT(google-explicit-constructor)
      : data(other.data),
        dtype(other.dtype),
        device(other.device),
        rank(other.rank),
        shape(other.shape),
        strides(other.strides) {}

  /// The same memory with its last two axes exchanged. A view of fewer axes is returned as it is.
  [[nodiscard]] BasicView transposed() const {
    BasicView result = *this;
    if (rank >= 2 && rank <= kMaxRank) {
      const auto last = static_cast<std::size_t>(rank - 1);
      std::swap(result.shape[last - 1], result.shape[last]);
      std::swap(result.strides[last - 1], result.strides[last]);
    }
    return result;
  }
};

/// A view that a call may write.
using View = BasicView<void>;
/// A view that a call only reads.
using ConstView = BasicView<const void>;

/// A packed row-major matrix: a ConstView if `data` points to const, else a View.
template <class T>
auto row_major(T* data, DType dtype, std::int64_t rows, std::int64_t columns, Device device) {
  return std::conditional_t<std::is_const_v<T>, ConstView, View>(data, dtype, {rows, columns}, {columns, 1}, device);
}

/// A packed column-major matrix.
template <class T>
auto column_major(T* data, DType dtype, std::int64_t rows, std::int64_t columns, Device device) {
  return std::conditional_t<std::is_const_v<T>, ConstView, View>(data, dtype, {rows, columns}, {1, rows}, device);
}

}  // namespace raddle
