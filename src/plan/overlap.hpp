// Whether strided arrays share memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "src/plan/problem.hpp"

namespace raddle::detail {

enum class Overlap : unsigned char { no, yes, undecided };

/// The shape and strides of an array, in any order. Strides count elements.
struct Axes {
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;
  };

  Axes(const Matrix& matrix)  // NOLINT(google-explicit-constructor)
      : dtype(matrix.dtype), rank(3) {
    list[0] = {matrix.columns, matrix.column_stride};
    list[1] = {matrix.rows, matrix.row_stride};
    list[2] = {matrix.batch, matrix.batch_stride};
  }
  explicit Axes(const ConstView& view) : dtype(view.dtype), rank(static_cast<std::size_t>(view.rank)) {
    for (std::size_t axis = 0; axis < rank; ++axis) list[axis] = {view.shape[axis], view.strides[axis]};
  }

  [[nodiscard]] const Axis* begin() const { return list.data(); }
  [[nodiscard]] const Axis* end() const { return list.data() + rank; }
  [[nodiscard]] bool empty() const {
    return std::any_of(begin(), end(), [](const Axis& axis) { return axis.extent == 0; });
  }

  DType dtype;
  std::size_t rank;
  std::array<Axis, kMaxRank> list;  // set only up to `rank`: clearing the rest would show in the time of every call
};

/// The bytes from `below` under an array's first element up to, but without, `above` over it.
struct Reach {
  std::int64_t below = 0;
  std::int64_t above = 0;
};

/// Nothing if the two together pass 63 bits. The functions below take only arrays that have a reach.
std::optional<Reach> reach_of(const Axes& axes);

/// An array and the address of its first element.
struct Footprint {
  /// `shape` is a Matrix or a view.
  template <class Shape>
  Footprint(const void* first, const Shape& shape)
      : axes(shape), address(reinterpret_cast<std::uintptr_t>(first)), reach(reach_of(axes).value()) {}

  Axes axes;
  std::uintptr_t address;
  Reach reach;
};

/// `bytes` bytes in a row.
Footprint byte_range(const void* first, std::int64_t bytes);

/// Whether any byte belongs to both. The general question is NP-hard: a search that runs too long is `undecided`.
Overlap overlap(const Footprint& one, const Footprint& other);

/// Whether two indices name one element.
Overlap self_overlap(const Axes& shape);

}  // namespace raddle::detail
