#pragma once

#include "kernels/loss/host.hpp"
#include "kernels/loss_softmax/params.cuh"

namespace raddle::detail {

/// Of a chunk of tokens. See SoftmaxParams.
struct SoftmaxOperands {
  std::int64_t first_token = 0;
  LogitSettings settings;
  float smoothing = 0;
  float defer_below = 0;
  PlacedMatrix targets;
  std::optional<PlacedMatrix> weights;
  PlacedMatrix divisor;
  std::optional<PlacedMatrix> token_losses;
  PlacedMatrix weighted_losses;
  PlacedMatrix gradient;
  std::optional<RowFactors<PlacedMatrix>> factors;  // without them, no gradient is written
  std::optional<PlacedMatrix> spans;
};

/// What a GEMM has made besides the exponentials, and what it has made them from.
struct TileSums {
  PlacedMatrix sums;  // packed, with a row for each token and two columns for each tile
  int tile_width = 0;
  PlacedMatrix target_logits;
  PlacedMatrix references;
};

const Kernel& logits_softmax_kernel(DType type, const Gpu& gpu);
const Kernel& exponentials_softmax_kernel(const Gpu& gpu);

/// The gradient takes the place of the `accumulators`.
void add_softmax(PlanBuilder& plan, const SoftmaxOperands& operands, const PlacedMatrix& accumulators);
/// The gradient holds exponentials already. Not on the cpu.
void add_softmax(PlanBuilder& plan, const SoftmaxOperands& operands, const TileSums& tiles);

}  // namespace raddle::detail
