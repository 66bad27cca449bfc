// A valid GEMM, without its addresses and numbers: all that its plan depends on.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/group_table/host.hpp"
#include "raddle/grouped.hpp"
#include "raddle/packed.hpp"

namespace raddle::detail {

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
  // With groups, matrix g of the batch is group g's, and only a part of one axis counts. An operand that the groups
  // divide has a batch stride of 0. Of a list, the Problem has only the types and the orders.
  std::optional<Grouping> groups{};
  Fp8Problem fp8{};
  // Only layers set these. With a gate, nothing is stored to D. With `gathers`, A has the strides of the
  // matrix that its tokens come from.
  GateConfig gate{};
  bool gathers = false;
  bool has_second_product = false;  // see SecondProduct; the lowering is given its factors
  Exponentials exponentials = Exponentials::none;
  std::optional<PackedLayout> packed{};  // of B's transpose, which then gives only its shape and the decoded type
  u64 expression = 0;                    // see expression.hpp
  std::vector<std::optional<Matrix>> extras{};  // nothing for a number

  [[nodiscard]] std::int64_t m() const { return d.rows; }
  [[nodiscard]] std::int64_t n() const { return d.columns; }
  [[nodiscard]] std::int64_t k() const { return a.columns; }
  [[nodiscard]] std::int64_t batch() const { return d.batch; }
  [[nodiscard]] Grouped grouped() const { return groups ? groups->form : Grouped::none; }
  /// Of alpha and beta.
  [[nodiscard]] DType scalar_type() const { return d.dtype == DType::f64 ? DType::f64 : DType::f32; }
  /// Whether the operands are f32 or f64, and keep all their bits.
  [[nodiscard]] bool is_full_precision() const { return a.dtype == DType::f64 || (a.dtype == DType::f32 && !tf32); }
  [[nodiscard]] bool pads_groups() const { return grouped() == Grouped::k_grouped && is_fp8(a.dtype); }
  /// Whether only a Hopper kernel's own epilogue can finish it.
  [[nodiscard]] bool is_fused() const {
    return gate.role != GateConfig::Role::none || exponentials != Exponentials::none;
  }
  /// K as the kernels see it.
  [[nodiscard]] std::int64_t padded_k() const {
    return groups && pads_groups() && !groups->padded ? padded_extent(k(), groups->count) : k();
  }

  friend bool operator==(const Problem&, const Problem&) = default;
};

}  // namespace raddle::detail
