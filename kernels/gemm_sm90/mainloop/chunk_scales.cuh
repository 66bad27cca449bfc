// A consumer's view of the block scales beside a stage.
#pragma once

#include "kernels/gemm_sm90/mainloop/config.cuh"
#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/tile/accumulators.cuh"

namespace raddle::detail {

/// Those that one lane needs for 64 rows and `Width` columns from `First` on.
template <const WgmmaConfig& Config, int First, int Width>
class ChunkScales {
 public:
  /// Whether of() still reads the stage. There are no registers for a scale for each column.
  static constexpr bool kReadsLate = Config.b_block == 1;

  RADDLE_DEVICE ChunkScales(SharedAddress scales, int first_row) : scales_(scales) {
    const int row = arch::thread_index() % kWarpgroupSize / kWarpSize * Fragment::kRows + at<Fragment::kRow>(lane(), 0);
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      rows_[half] = read<Side::a, float>(first_row + (Config.a_block == 1 ? row + 8 * half : 0));
    }
    if constexpr (kReadsLate) {
      RADDLE_UNROLL
      for (int load = 0; load < kAhead; ++load) read_columns(load);
    } else {
      RADDLE_UNROLL
      for (int i = 0; i < kFragments; ++i) strips_[i] = read<Side::b, float>(First + i * Fragment::kColumns);
    }
  }

  /// Of the fragments in order.
  [[nodiscard]] RADDLE_DEVICE AccFragment<float> of(int fragment) {
    Vector<float, 2> pair{strips_[fragment], strips_[fragment]};
    if constexpr (kReadsLate) {
      const int index = kLead + fragment;
      if (fragment == 0 || index % 2 == 0) read_columns(index / 2 + kAhead);
      pair = {columns_[index / 2][index % 2 * 2], columns_[index / 2][index % 2 * 2 + 1]};
    }
    return {arch::multiply(rows_[0], pair[0]), arch::multiply(rows_[0], pair[1]), arch::multiply(rows_[1], pair[0]),
            arch::multiply(rows_[1], pair[1])};
  }

 private:
  static constexpr int kFragments = Width / Fragment::kColumns;
  static constexpr int kLead = First / Fragment::kColumns % 2;
  static constexpr int kAhead = Config.a_block == 1 ? 1 : 2;  // loads that are in flight
  static constexpr int kLoads = ceil_div(kLead + kFragments, 2);

  static RADDLE_DEVICE int lane() { return arch::thread_index() % kWarpSize; }

  template <Side Which, class T>
  [[nodiscard]] RADDLE_DEVICE T read(int index) const {
    constexpr u32 kStrip = scale_strip(Config, Which);
    constexpr u32 kOffset = scale_offset(Config, Which);
    return arch::load_shared<T>(scales_ + kOffset + static_cast<u32>(index) / kStrip * 4);
  }

  /// Two fragments' worth: see scale_slot().
  RADDLE_DEVICE void read_columns(int load) {
    if (load < kLoads) columns_[load] = read<Side::b, AccFragment<float>>((First / 16 + load) * 16 + lane() % 4 * 4);
  }

  SharedAddress scales_;
  float rows_[2];
  float strips_[kFragments]{};  // mostly the same few values, which the compiler keeps once
  AccFragment<float> columns_[kLoads];
};

}  // namespace raddle::detail
