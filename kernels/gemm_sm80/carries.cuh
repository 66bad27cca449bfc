// Keeps accumulators short over a long K, so that int32 does not wrap, and f32's rounding errors do not pile up.
#pragma once

#include "kernels/gemm_sm80/warp_mma.cuh"

namespace raddle::detail {

/// The high bits of a warp's accumulators. For other types this does nothing.
template <const MainloopConfig& Config>
class Carries {
  using Warp = WarpTile<Config>;
  using Low = typename Warp::Result;

 public:
  using Totals = Accumulators<AccType<Config.total_type()>, Warp::kDown, Warp::kAcross, Fragment::kRows>;

  /// Before each k-block.
  RADDLE_DEVICE void take_from(Low& low, int k_block) {
    if constexpr (Config.widens()) {
      if (k_block % (kInterval / Config.tile_k) != 0) return;
      for_each([&](int row, int column) {
        high_.values[row][column] += low.values[row][column] >> kLowBits;
        low.values[row][column] &= (1 << kLowBits) - 1;
      });
    } else if constexpr (kCompensates) {
      if (k_block % max(kCompensatedInterval / Config.tile_k, 1) != 0) return;
      for_each([&](int row, int column) { compensated_add(high_.values[row][column], low.values[row][column]); });
    }
  }

  [[nodiscard]] RADDLE_DEVICE Totals joined_with(const Low& low) const {
    if constexpr (Config.widens()) {
      Totals totals;
      for_each([&](int row, int column) {
        totals.values[row][column] = i64{high_.values[row][column]} * (1 << kLowBits) + low.values[row][column];
      });
      return totals;
    } else if constexpr (kCompensates) {
      Totals totals;
      for_each([&](int row, int column) {
        totals.values[row][column] = arch::add(high_.values[row][column], low.values[row][column]);
      });
      return totals;
    } else {
      return low;
    }
  }

 private:
  /// A total is under 2^45, and this much of K adds at most 2^30. So both parts fit an int32.
  static constexpr int kLowBits = 16;
  static constexpr int kInterval = 1 << 16;

  static constexpr bool kCompensates = Config.is_exact_f32() && !Config.multiplies_in_f64();
  static constexpr int kCompensatedInterval = 32;

  /// Kahan's summation: `low` keeps what `high` could not take of it. Past f32's range there is no such rest.
  static RADDLE_DEVICE void compensated_add(float& high, float& low) {
    const float sum = arch::add(high, low);
    const float rest = arch::add(low, arch::add(high, -sum));
    high = sum;
    low = arch::multiply(rest, 0.0F) == 0 ? rest : 0;
  }

  template <class Visit>
  static RADDLE_DEVICE void for_each(Visit visit) {
    RADDLE_UNROLL
    for (int row = 0; row < Warp::kDown; ++row) {
      RADDLE_UNROLL
      for (int column = 0; column < Warp::kAcross * 4; ++column) visit(row, column);
    }
  }

  Low high_{};
};

}  // namespace raddle::detail
