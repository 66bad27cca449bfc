// The mainloop's config and budget.
#pragma once

#include "kernels/lib/pipeline/config.cuh"
#include "kernels/lib/tile/config.cuh"

namespace raddle::detail {

struct WgmmaConfig : MainloopConfig {
  PipelineConfig pipeline;
  int registers = 0;            // that a thread has for its accumulators, with those that wait to be promoted
  bool pairs_halves = false;    // see PackedTile
  bool loops_by_width = false;  // each width of a dynamic-N tile has a loop of its own, with no choice inside it

  /// Under promotion: `width` in the fewest even chunks whose short accumulators have room beside the long ones, or 0.
  [[nodiscard]] constexpr int promoted_chunk(int width) const {
    const int widest = 2 * (registers - row_blocks() * width / 2) / 8 * 8;
    return widest <= 0 || !promotes ? 0 : round_up(ceil_div(width, ceil_div(width, widest)), 8);
  }

  /// Whether a stage's second commit group runs while its first is promoted. No other consumer would fill that time.
  [[nodiscard]] constexpr bool promotes_ahead() const {
    return promotes && tile_k == 2 * kScaleBlock && consumers() == 1 && row_blocks() == 1 &&
           3 * accumulators() <= registers;
  }
};

/// The working registers of the mainloops that decide how many a consumer has, and 0 for the others.
constexpr int working_registers(const MainloopConfig& config, bool has_c) {
  if (config.decodes()) return config.accumulators() <= 16 ? 80 : 88;
  if (config.splits_f32()) return 96;  // two stages' parts of A among them
  if (config.multiplies_in_f64()) return config.accumulators() <= 16 ? 64 : 96;
  if (config.a_block != 1 || config.b_block != 1) return config.promotes && config.warps_m == 12 ? 32 : 0;
  if (config.grouped == Grouped::none) return has_c ? 64 : 48;
  return config.row_blocks() > 1 ? 48 : 40;
}

}  // namespace raddle::detail
