// A consumer's view of the block scales beside a stage. While WGMMAs stream their operands, a load from shared memory
// takes long enough to idle the tensor cores. So a lane reads its scales a stage ahead, as far as it has registers.
#pragma once

#include "kernels/gemm_sm90/mainloop/config.cuh"
#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/tile/accumulators.cuh"

namespace raddle::detail {

template <const WgmmaConfig& Config>
class StageScales {
 public:
  /// Whether B's are too many to hold, and so are read where they are used.
  static constexpr bool kReadsLate = scale_count(Config, Side::b) > 5;

  /// Where the scale of a lane's first row lies among those of A, for the consumer's rows from `first_row` on.
  static RADDLE_DEVICE u32 place_of_lane(int first_row) {
    const int row = arch::thread_index() % kWarpgroupSize / kWarpSize * Fragment::kRows + at<Fragment::kRow>(lane(), 0);
    const int place = (Config.a_block == 1 ? first_row + row : first_row) / scale_strip(Config, Side::a) * 4;
    // The shuffle keeps ptxas from working it out again for each stage.
    return static_cast<u32>(arch::shuffle(place, lane()));
  }

  RADDLE_DEVICE StageScales(SharedAddress scales, u32 own_place) : scales_(scales) {
    const SharedAddress own = arch::opaque(scales + own_place);
    RADDLE_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      RADDLE_UNROLL
      for (int i = 0; i < 2 * Config.row_blocks(); ++i) {
        rows_[block][i] = read<Side::a, float>(block, i / 2 * kWgmmaRows + (Config.a_block == 1 ? i % 2 * 8 : 0), own);
      }
      RADDLE_UNROLL
      for (int i = 0; i < kHeldStrips; ++i) strips_[block][i] = read<Side::b, float>(block, i * kStrip, scales_);
    }
  }

  /// Of the upper or the lower of a lane's rows in block `down` of 64.
  [[nodiscard]] RADDLE_DEVICE float row(int block, int down, int half) const { return rows_[block][2 * down + half]; }

  /// Where columns share their scales.
  [[nodiscard]] RADDLE_DEVICE float strip(int block, int column) const {
    return kReadsLate ? read<Side::b, float>(block, column, scales_) : strips_[block][column / kStrip];
  }

  /// Otherwise, the lane's pairs in the two fragments from `column` on: see scale_slot().
  [[nodiscard]] RADDLE_DEVICE AccFragment<float> columns(int block, int column) const {
    return read<Side::b, AccFragment<float>>(block, column + lane() % 4 * 4, scales_);
  }

 private:
  static constexpr int kBlocks = Config.tile_k / kScaleBlock;
  static constexpr int kStrip = scale_strip(Config, Side::b);
  static constexpr int kHeldStrips = kReadsLate ? 0 : scale_count(Config, Side::b);

  static RADDLE_DEVICE int lane() { return arch::thread_index() % kWarpSize; }

  template <Side Which, class T>
  [[nodiscard]] RADDLE_DEVICE T read(int block, int index, SharedAddress from) const {
    constexpr u32 kShared = scale_strip(Config, Which);
    constexpr u32 kOffset = scale_offset(Config, Which);
    constexpr int kBlockBytes = scale_block_bytes(Config);
    return arch::load_shared<T>(from + static_cast<u32>(block * kBlockBytes) + kOffset +
                                static_cast<u32>(index) / kShared * 4);
  }

  SharedAddress scales_;
  float rows_[kBlocks][2 * Config.row_blocks()];
  float strips_[kBlocks][max(kHeldStrips, 1)]{};
};

/// The factors for 64 rows and `Width` columns from `First` on, in one block of K.
template <const WgmmaConfig& Config, int First, int Width>
class ChunkScales {
 public:
  RADDLE_DEVICE ChunkScales(const StageScales<Config>& stage, int block, int down)
      : stage_(stage), block_(block), rows_{stage.row(block, down, 0), stage.row(block, down, 1)} {
    if constexpr (kByColumns) {
      RADDLE_UNROLL
      for (int load = 0; load < kAhead; ++load) read_columns(load);
    } else {
      RADDLE_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        const float strip = stage.strip(block, First + i * Fragment::kColumns);
        products_[i] = {arch::multiply(rows_[0], strip), arch::multiply(rows_[1], strip)};
      }
    }
  }

  /// Of the fragments in order.
  [[nodiscard]] RADDLE_DEVICE AccFragment<float> of(int fragment) {
    if constexpr (kByColumns) {
      const int index = kLead + fragment;
      if (fragment == 0 || index % 2 == 0) read_columns(index / 2 + kAhead);
      const float left = columns_[index / 2][index % 2 * 2];
      const float right = columns_[index / 2][index % 2 * 2 + 1];
      return {arch::multiply(rows_[0], left), arch::multiply(rows_[0], right), arch::multiply(rows_[1], left),
              arch::multiply(rows_[1], right)};
    } else {
      const auto& [upper, lower] = products_[fragment].values;
      return {upper, upper, lower, lower};
    }
  }

 private:
  static constexpr bool kByColumns = Config.b_block == 1;
  static constexpr int kFragments = Width / Fragment::kColumns;
  static constexpr int kLead = First / Fragment::kColumns % 2;
  static constexpr int kAhead = Config.a_block == 1 ? 1 : 2;  // loads that are in flight
  static constexpr int kLoads = ceil_div(kLead + kFragments, 2);

  RADDLE_DEVICE void read_columns(int load) {
    if (load < kLoads) columns_[load] = stage_.columns(block_, (First / 16 + load) * 16);
  }

  const StageScales<Config>& stage_;
  int block_;
  float rows_[2];
  Vector<float, 2> products_[kFragments];  // mostly the same few values, which the compiler keeps once
  AccFragment<float> columns_[kLoads];
};

}  // namespace raddle::detail
