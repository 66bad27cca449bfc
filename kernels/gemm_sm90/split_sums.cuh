// Turns the sums of split operands into those of f32 arithmetic. They lose the scales of both splits. One that is not
// finite may come from an infinity, a NaN or a very large value in the operands, or from those scales alone. So it is
// computed anew from the unsplit operands, in f64. That depends on nothing but its own row and column.
#pragma once

#include "kernels/gemm_sm90/config.cuh"
#include "kernels/lib/epilogue/inputs.cuh"
#include "kernels/lib/schedule/scheduler.cuh"
#include "kernels/lib/tile/split.cuh"

namespace raddle::detail {

/// For one warp's piece of work. The whole warp makes every call.
template <const MainloopConfig& Config>
class SplitSums {
 public:
  /// `origin` is the warp's.
  RADDLE_DEVICE SplitSums(const SplittingHopperParams& params, const Job& job, TileOrigin origin, int lane)
      : params_(params), origin_(origin), lane_(lane), k_begin_(job.k_begin), k_end_(job.k_end) {
    if constexpr (Config.grouped == Grouped::none) {
      k_begin_ = static_cast<u32>(job.work.begin) * Config.tile_k;
      k_end_ = min(static_cast<u32>(job.work.end) * Config.tile_k, params.k);
    }
  }

  template <class TileAcc>
  RADDLE_DEVICE void finish(TileAcc& acc) const {
    float nan_if_any = 0;
    RADDLE_UNROLL
    for (float& sum : acc.values[0]) {
      nan_if_any = arch::multiply_add(sum, 0.0F, nan_if_any);
      sum = arch::multiply(sum, 1 / (kSplitScale * kSplitScale));
    }
    if (!arch::any_lane(nan_if_any != 0)) return;
    // Registers cannot be indexed at run time, so each fragment in turn moves to the front, and then to the back.
    constexpr int kSums = 4 * TileAcc::kFragments;
    float* const sums = acc.values[0];
    RADDLE_NO_UNROLL
    for (int fragment = 0; fragment < TileAcc::kFragments; ++fragment) {
      const AccFragment<float> first = repaired(acc.frag(0), origin_.moved(0, TileAcc::column(fragment)));
      RADDLE_UNROLL
      for (int i = 0; i < kSums; ++i) sums[i] = i + 4 < kSums ? sums[(i + 4) % kSums] : first[i % 4];
    }
  }

 private:
  /// What lies past the edge of D is garbage, and stays so.
  [[nodiscard]] RADDLE_DEVICE AccFragment<float> repaired(AccFragment<float> sums, TileOrigin fragment) const {
    const auto is_wanted = [&](int i) {
      const TileOrigin place = frag_place(fragment, lane_, i);
      return arch::multiply(sums[i], 0.0F) != 0 && place.row < params_.gemm.epilogue.m &&
             place.column < place.column_end;
    };
    if (!arch::any_lane(is_wanted(0) || is_wanted(1) || is_wanted(2) || is_wanted(3))) return sums;
    const AccFragment<double> exact = multiply(fragment);
    RADDLE_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] = is_wanted(i) ? static_cast<float>(exact[i]) : sums[i];
    return sums;
  }

  [[nodiscard]] RADDLE_DEVICE AccFragment<double> multiply(TileOrigin fragment) const {
    const auto line = static_cast<u32>(lane_ / 4);
    const u32 last_row = params_.gemm.epilogue.m - 1;
    const auto line_of = [&](const Strided<const void>& matrix, u32 index) {
      return element_at<const float>(matrix, {index, 0, fragment.batch});
    };
    const float* const upper = line_of(params_.unsplit_a, min(fragment.row + line, last_row));
    const float* const lower = line_of(params_.unsplit_a, min(fragment.row + line + 8, last_row));
    const float* const column = line_of(params_.unsplit_b, min(fragment.column + line, fragment.column_end - 1));
    const i64 a_stride = params_.unsplit_a.column_stride;
    const i64 b_stride = params_.unsplit_b.column_stride;

    AccFragment<double> sums{};
    RADDLE_NO_UNROLL
    for (u32 first = k_begin_; first < k_end_; first += 8) {
      const auto load = [&](const float* elements, i64 stride, u32 half) -> double {
        const u32 k = first + static_cast<u32>(lane_ % 4) + 4 * half;
        return k < k_end_ ? arch::load_global(elements + k * stride) : 0;
      };
      arch::mma_sync_f64(
          sums.values,
          {load(upper, a_stride, 0), load(lower, a_stride, 0), load(upper, a_stride, 1), load(lower, a_stride, 1)},
          {load(column, b_stride, 0), load(column, b_stride, 1)});
    }
    return sums;
  }

  const SplittingHopperParams& params_;
  TileOrigin origin_;
  int lane_;
  u32 k_begin_;
  u32 k_end_;
};

}  // namespace raddle::detail
