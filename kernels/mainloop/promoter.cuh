// The accumulator for accurate fp8. The tensor cores keep only about 14 bits of an fp8 sum, so they start afresh on
// each block of K, and what they give is promoted: scaled, and added to f32 sums. A warpgroup waits for each of its
// batches, and promotes it while another warpgroup's runs.
#pragma once

#include "kernels/mainloop/wgmma_slices.cuh"

namespace raddle::detail {

/// The block scales that one lane needs for a chunk of `Width` columns and 64 rows.
template <const KernelConfig& Config, int Width>
class ChunkScales {
 public:
  /// Whether of() still reads the stage.
  static constexpr bool kReadsLate = Config.fp8.b_block == 1;

  /// `row` is the lane's upper one, in the tile.
  RADDLE_DEVICE ChunkScales(SharedAddress scales, int row, int first_column, int lane)
      : columns_(scales + static_cast<u32>(scale_offset(Config, Side::b) + 4 * at<Fragment::kColumn>(lane, 0))),
        first_column_(first_column) {
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) rows_[half] = read<Side::a>(scales, row + (kRowStrip == 1 ? 8 * half : 0));
    if constexpr (!kReadsLate) {
      RADDLE_UNROLL
      for (int i = 0; i < Width / Fragment::kColumns; ++i) {
        strips_[i] = read<Side::b>(scales, first_column + i * Fragment::kColumns);
      }
    }
  }

  [[nodiscard]] RADDLE_DEVICE Quad<float> of(int fragment) const {
    Vector<float, 2> pair;
    if constexpr (kReadsLate) {
      pair = arch::load_shared<Vector<float, 2>>(columns_ +
                                                 static_cast<u32>(4 * (first_column_ + fragment * Fragment::kColumns)));
    } else {
      pair = {strips_[fragment], strips_[fragment]};
    }
    return {arch::multiply(rows_[0], pair[0]), arch::multiply(rows_[0], pair[1]), arch::multiply(rows_[1], pair[0]),
            arch::multiply(rows_[1], pair[1])};
  }

 private:
  static constexpr int kRowStrip = scale_strip(Config, Side::a);

  template <Side Which>
  static RADDLE_DEVICE float read(SharedAddress scales, int index) {
    constexpr u32 kStrip = scale_strip(Config, Which);
    constexpr u32 kOffset = scale_offset(Config, Which);
    return arch::load_shared<float>(scales + kOffset + static_cast<u32>(index) / kStrip * 4);
  }

  SharedAddress columns_;
  int first_column_;
  float rows_[2];
  float strips_[Width / Fragment::kColumns];  // mostly the same few values, which the compiler keeps once
};

/// One warpgroup's product of its rows of a tile with all of the columns. No batch outlasts a call.
template <const KernelConfig& Config>
class Promoter {
 public:
  using Result = WarpgroupSums<Config>;

  /// As Accumulator::run().
  template <class Mainloop>
  static RADDLE_DEVICE Result run(int first_row, int width, Mainloop mainloop) {
    Promoter promoter(first_row, width);
    mainloop(promoter);
    return promoter.sums_;
  }

  /// Adds a stage, and calls `done` as soon as it and its scales have been read.
  template <class Done>
  RADDLE_DEVICE void add(SharedAddress stage, SharedAddress scales, Done done) {
    add_chunks<0>(StageOperands<Config>(stage, first_row_), scales, done);
  }

 private:
  static constexpr HopperGeometry kGeometry = hopper_geometry(Config);
  static constexpr int kStep = Config.width_step();

  RADDLE_DEVICE Promoter(int first_row, int width) : first_row_(first_row), width_(width) {}

  /// The columns from `First` on.
  template <int First, class Done>
  RADDLE_DEVICE void add_chunks(const StageOperands<Config>& operands, SharedAddress scales, Done done) {
    constexpr int kEnd = smaller(First + kGeometry.chunk_n, Config.tile_n);
    constexpr int kLeast = larger(Config.width_for(0), First + kStep);
    if constexpr (kEnd < Config.tile_n) {
      if (kLeast > kEnd || width_ > kEnd) {
        add_chunk<First, kEnd - First, false>(operands, scales, done);
        return add_chunks<kEnd>(operands, scales, done);
      }
    }
    if constexpr (kLeast <= kEnd || kEnd == Config.tile_n) {
      with_width<smaller(kLeast, kEnd), kEnd, kStep>(
          width_, [&]<int End>(Constant<End>) { add_chunk<First, End - First, true>(operands, scales, done); });
    }
  }

  template <int First, int Width, bool Last, class Done>
  RADDLE_DEVICE void add_chunk(const StageOperands<Config>& operands, SharedAddress scales, Done done) {
    constexpr int kBlocks = Config.tile_k / kScaleBlock;
    constexpr u32 kBlockBytes = scale_block_bytes(Config);
    RADDLE_UNROLL
    for (int block = 0; block < kBlocks; ++block) {
      RADDLE_UNROLL
      for (int down = 0; down < kGeometry.row_blocks; ++down) {
        const bool last = Last && block + 1 == kBlocks && down + 1 == kGeometry.row_blocks;
        promote<First, Width>(operands, scales + static_cast<u32>(block) * kBlockBytes, block * kScaleBlock, down, [&] {
          if (last) done();
        });
      }
    }
  }

  template <int First, int Width, class Done>
  RADDLE_DEVICE void promote(const StageOperands<Config>& operands, SharedAddress scales, int first_k, int down,
                             Done done) {
    float part[Width / 2];
    float* const sums = &sums_.values[down][First / 2];
    arch::pin_registers<Width>(part);
    arch::wgmma_fence();
    RADDLE_UNROLL
    for (int k = 0; k < kScaleBlock; k += StageOperands<Config>::kSliceK) {
      operands.template multiply<Width>(part, down * kWgmmaRows, First, first_k + k, k > 0);
    }
    arch::wgmma_commit();
    const auto await = [&] {
      arch::wgmma_wait<0>();
      arch::pin_registers<Width>(part);
    };

    if constexpr (Config.has_block_scales()) {
      using Scales = ChunkScales<Config, Width>;
      const int thread = arch::thread_index() % kWarpgroupSize;
      const int row = thread / kWarpSize * Fragment::kRows + at<Fragment::kRow>(thread % kWarpSize, 0);
      const Scales factors(scales, first_row_ + down * kWgmmaRows + row, First, thread % kWarpSize);
      await();
      if constexpr (!Scales::kReadsLate) done();
      RADDLE_UNROLL
      for (int i = 0; i < Width / 2; i += 4) {
        const Quad<float> quad = factors.of(i / 4);
        RADDLE_UNROLL
        for (int j = 0; j < 4; ++j) sums[i + j] = arch::multiply_add(part[i + j], quad[j], sums[i + j]);
      }
      if constexpr (Scales::kReadsLate) {
        arch::sync_warp();  // one lane speaks for all
        done();
      }
    } else {
      await();
      done();
      RADDLE_UNROLL
      for (int i = 0; i < Width / 2; ++i) sums[i] = arch::add(sums[i], part[i]);
    }
    // Or the compiler puts the additions off until after the next batch, and needs registers for both.
    arch::pin_registers<Width>(sums);
  }

  Result sums_{};
  int first_row_;
  int width_;
};

}  // namespace raddle::detail
