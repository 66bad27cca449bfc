#pragma once

#include "kernels/lib/divisor.cuh"
#include "kernels/lib/epilogue/params.cuh"

namespace raddle::detail {

/// The weights that each warp has on their way into shared memory.
inline constexpr int kBytesInFlight = 8192;

struct FewTokensConfig {
  DType type = DType::bf16;     // of x
  DType weights = DType::bf16;  // that, or fp8 with a scale for each 128x128
  GateConfig gate{};            // none for the down projection

  [[nodiscard]] constexpr bool is_down() const { return gate.role == GateConfig::Role::none; }
  /// The down projection has far fewer blocks.
  [[nodiscard]] constexpr int warps() const { return is_down() ? 24 : 4; }
  /// Of a block's 16 rows of weights. A feature takes two: its gate and its up projection.
  [[nodiscard]] constexpr int outputs() const { return is_down() ? 16 : 8; }
  /// After its weights, a warp has a sum for each row.
  [[nodiscard]] constexpr int shared_bytes() const { return warps() * (kBytesInFlight + 16 * 4); }
};

struct FewTokensParams {
  Strided<const void> input;    // a row for each token, or in the down projection for each pair
  Strided<const void> weights;  // (n, k), a matrix for each expert
  Strided<const void> scales;   // likewise, in blocks
  Reals<const void> bias;       // if set, a row for each expert
  Integers ids;
  Reals<const void> routing_weights;
  Strided<void> output;  // a row for each pair, or in the down projection for each token
  GateParams gate;       // of which only `kept`, `alpha` and `limit` count
  Divisor choices;
  Divisor slices;  // of K
  Divisor tiles;   // across the output
  int rows = 0;    // of the output
  u32 columns = 0;
  u32 k = 0;
  int experts = 0;
};

}  // namespace raddle::detail
