// The shapes and strides of arrays, without their addresses. Strides count elements.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "raddle/view.hpp"

namespace raddle::detail {

inline constexpr std::int64_t kMaxExtent = INT32_MAX;

/// A batch of strided matrices.
struct Matrix {
  DType dtype = DType::f32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t batch = 1;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t batch_stride = 0;
  bool base_aligned = true;  // the first element lies on a multiple of 16 bytes

  [[nodiscard]] bool empty() const { return rows == 0 || columns == 0 || batch == 0; }

  [[nodiscard]] Matrix transposed() const {
    Matrix result = *this;
    std::swap(result.rows, result.columns);
    std::swap(result.row_stride, result.column_stride);
    return result;
  }

  /// In the same order, with another number of rows.
  [[nodiscard]] Matrix with_rows(std::int64_t count) const {
    Matrix result = *this;
    result.rows = count;
    if (rows == 1) result.row_stride = columns * std::max<std::int64_t>(column_stride, 1);
    if (!runs_along_rows()) result.column_stride = count * row_stride;
    return result.canonical();
  }

  /// Without what no element depends on, so that calls which differ only in that share a plan.
  [[nodiscard]] Matrix canonical() const {
    if (empty()) return {dtype, rows, columns, batch};
    Matrix result = *this;
    if (rows == 1) result.row_stride = 0;
    if (columns == 1) result.column_stride = 0;
    if (batch == 1) result.batch_stride = 0;
    return result;
  }

  /// Whether memory runs along its rows rather than down its columns.
  [[nodiscard]] bool runs_along_rows() const {
    if (rows == 1 || columns == 1) return rows == 1;
    if (column_stride == 1 || row_stride == 1) return column_stride == 1;
    return std::abs(column_stride) <= std::abs(row_stride);
  }

  [[nodiscard]] std::int64_t byte_offset(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    return (matrix * batch_stride + row * row_stride + column * column_stride) * size_of(dtype);
  }

  friend bool operator==(const Matrix&, const Matrix&) = default;
};

/// `count` elements in a row.
inline Matrix packed_row(DType type, std::int64_t count) { return Matrix{type, 1, count, 1, 0, 1}.canonical(); }

/// An array of any rank.
struct Axes {
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;

    friend bool operator==(const Axis&, const Axis&) = default;
  };

  Axes(const Matrix& matrix) : dtype(matrix.dtype) {  // NOLINT(google-explicit-constructor)
    if (matrix.batch != 1) add(matrix.batch, matrix.batch_stride);
    add(matrix.rows, matrix.row_stride);
    add(matrix.columns, matrix.column_stride);
  }
  explicit Axes(const ConstView& view) : dtype(view.dtype) {
    for (std::size_t axis = 0; axis < static_cast<std::size_t>(view.rank); ++axis) {
      add(view.shape[axis], view.strides[axis]);
    }
  }

  void add(std::int64_t extent, std::int64_t stride) { list[rank++] = {extent, stride}; }

  [[nodiscard]] const Axis* begin() const { return list.data(); }
  [[nodiscard]] const Axis* end() const { return list.data() + rank; }
  [[nodiscard]] bool empty() const {
    return std::any_of(begin(), end(), [](const Axis& axis) { return axis.extent == 0; });
  }

  friend bool operator==(const Axes& one, const Axes& other) {
    return one.dtype == other.dtype && std::equal(one.begin(), one.end(), other.begin(), other.end());
  }

  DType dtype;
  std::size_t rank = 0;
  std::array<Axis, kMaxRank> list;  // set only up to `rank`: clearing the rest would show in the time of every call
};

}  // namespace raddle::detail
