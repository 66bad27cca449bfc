// The head and the loss of a language model: their checks and their lowering.
#pragma once

#include "kernels/loss/params.cuh"
#include "raddle/loss.hpp"
#include "src/ops/layer/arguments.hpp"

namespace raddle::detail {

enum class LossSlot : unsigned char {
  workspace,
  x,
  weight,
  bias,
  target,
  weights,
  loss,
  token_losses,
  x_gradient,
  weight_gradient,
  bias_gradient,
  divisor,  // this and the next ones are numbers
  one,
  scale,
  cap,
};

/// A valid call. An argument of rank 1 is a row.
struct LossPass : SlotMatrices<LossSlot::divisor> {
  static constexpr bool is_backward = false;  // NOLINT(readability-identifier-naming): as a layer's passes have it

  LogitSettings settings;
  float smoothing = 0;
  std::int64_t ignore_index = 0;
  bool has_divisor = false;
  bool tf32 = false;
  std::int64_t chunk_tokens = 0;  // 0 if it is not given

  [[nodiscard]] DType type() const { return (*this)[LossSlot::x].matrix.dtype; }
  [[nodiscard]] std::int64_t tokens() const { return (*this)[LossSlot::x].matrix.rows; }
  [[nodiscard]] std::int64_t columns() const { return (*this)[LossSlot::x].matrix.columns; }
  [[nodiscard]] std::int64_t classes() const { return (*this)[LossSlot::weight].matrix.rows; }

  friend bool operator==(const LossPass&, const LossPass&) = default;
};

/// As the caller knows it.
const char* name_of(LossSlot slot, bool is_backward);

ValidCall<LossPass> validate_loss(const ConstView& x, const Head& head, const CrossEntropy& loss,
                                  const LossResults& results, const Options& options);

Hash hash_of(const LossPass& pass);
void lower(PlanBuilder& plan, const LossPass& pass);

}  // namespace raddle::detail
