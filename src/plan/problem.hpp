// A call, split into what decides its plan (Problem, Preferences) and what does not (Arguments).
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/params.cuh"
#include "raddle/grouped.hpp"

namespace raddle::detail {

/// Half of what the copy engine takes, which leaves room for a ragged tensor map's stride.
inline constexpr std::int64_t kTmaStrideLimit = std::int64_t{1} << 39;

/// A batch of strided matrices, without its address. Strides count elements.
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

  friend bool operator==(const Matrix&, const Matrix&) = default;
};

/// Makes a batched Problem a grouped one. Matrix g of the batch is then group g's, and only a part of one axis counts;
/// an operand that the groups divide has a batch stride of 0. Of a list, the Problem has only the types and the orders.
struct Grouping {
  Grouped form = Grouped::rows;
  Counting counting = Counting::sizes;
  int count = 0;
  Matrix numbers{};  // a column; of a list, its shapes
  Matrix addresses{};
  Matrix pitches{};
  bool reports = false;
  bool padded = false;
  bool skips_rest = false;   // rows of no group are left as they are
  bool keeps_empty = false;  // the epilogue would leave an empty group's D as it is

  /// Whether there may be rows before and after the groups, which must be written too.
  [[nodiscard]] bool framed() const { return form == Grouped::rows && counting != Counting::masked && !skips_rest; }

  friend bool operator==(const Grouping&, const Grouping&) = default;
};

/// One operand's scales, as (row of A or column of B, block of K).
struct ScaleMatrix {
  Matrix matrix;
  int block = 0;  // under block scaling, how many of those rows or columns share one

  friend bool operator==(const ScaleMatrix&, const ScaleMatrix&) = default;
};

/// What only fp8 operands have. A scale for each matrix of a batch counts as row scaling, with a row stride of 0.
struct Fp8Problem {
  Scaling scaling = Scaling::none;
  ScaleMatrix a{};
  ScaleMatrix b{};
  bool promotes = false;
  bool amax = false;

  friend bool operator==(const Fp8Problem&, const Fp8Problem&) = default;
};

/// A valid call. Every matrix has D's batch count, with a batch stride of 0 if it is shared, and the stride of any
/// extent of 1 is 0. C is absent when beta is the number 0. The bias is 1xN or Mx1.
struct Problem {
  Matrix a;
  Matrix b;
  Matrix d;
  std::optional<Matrix> c{};
  std::optional<Matrix> bias{};
  Activation activation = Activation::none;
  bool tf32 = false;  // only with f32 operands
  std::optional<Grouping> groups{};
  Fp8Problem fp8{};
  // Only an experts layer sets these, for groups of rows. With a gate, nothing is stored to D. With `gathers`, A has
  // the strides of the matrix that its rows come from.
  GateConfig gate{};
  bool gathers = false;
  u64 expression = 0;                           // see expression.hpp
  std::vector<std::optional<Matrix>> extras{};  // nothing for a number

  [[nodiscard]] std::int64_t m() const { return d.rows; }
  [[nodiscard]] std::int64_t n() const { return d.columns; }
  [[nodiscard]] std::int64_t k() const { return a.columns; }
  [[nodiscard]] std::int64_t batch() const { return d.batch; }
  [[nodiscard]] Grouped grouped() const { return groups ? groups->form : Grouped::none; }
  [[nodiscard]] bool pads_groups() const { return grouped() == Grouped::depth && is_fp8(a.dtype); }
  /// K as the kernels see it.
  [[nodiscard]] std::int64_t padded_k() const {
    return groups && pads_groups() && !groups->padded ? padded_extent(k(), groups->count) : k();
  }

  friend bool operator==(const Problem&, const Problem&) = default;
};

/// The fields of Options that steer the planner.
struct Preferences {
  int sm_limit = 0;
  bool batch_invariant = false;
  std::string kernel{};
  Schedule schedule{};

  friend bool operator==(const Preferences&, const Preferences&) = default;
};

/// An argument that is read or written on the device.
struct NamedMemory {
  const char* name;
  ConstView view;
  bool written = false;
};

/// What a product of an experts layer has besides.
struct Fusion {
  GateParams gate;
  const int* token_of_row = nullptr;
  std::vector<NamedMemory> memory;  // all that they point to
};

struct ExtraArgument {
  const void* data = nullptr;
  float number = 0;
};

/// What may change between runs of one plan.
struct Arguments {
  const void* a = nullptr;
  const void* b = nullptr;
  const void* c = nullptr;
  const void* bias = nullptr;
  void* d = nullptr;
  void* workspace = nullptr;
  Scalar alpha = 1.0;
  Scalar beta = 0.0;
  const void* numbers = nullptr;
  const void* addresses = nullptr;
  const void* pitches = nullptr;
  std::int32_t* report = nullptr;
  const void* a_scales = nullptr;
  const void* b_scales = nullptr;
  Scalar output_scale = 1.0;
  float* amax = nullptr;
  const Fusion* fusion = nullptr;
  std::array<ExtraArgument, kMostExtras> extras{};
};

/// Calls `visit` with the index, the address and the matrix of each extra that is in memory.
template <class Visit>
void for_each_extra(const Problem& problem, const Arguments& arguments, const Visit& visit) {
  for (std::size_t index = 0; index < problem.extras.size(); ++index) {
    if (const std::optional<Matrix>& matrix = problem.extras[index])
      visit(index, arguments.extras.at(index).data, *matrix);
  }
}

}  // namespace raddle::detail
