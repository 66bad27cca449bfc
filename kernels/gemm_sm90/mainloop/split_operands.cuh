// StageOperands' counterpart for f32. A stage has A as it is, and the three bf16 parts of B. A warpgroup splits its
// rows of A in registers, where WGMMA reads them. Of the nine products of parts, the three that are at most 2^-24 of
// the whole are left out.
#pragma once

#include "kernels/gemm_sm90/mainloop/wgmma_slices.cuh"
#include "kernels/lib/tile/split.cuh"

namespace raddle::detail {

template <const WgmmaConfig& Config>
class SplitOperands {
 public:
  RADDLE_DEVICE SplitOperands(SharedAddress stage, int first_row) : b_(stage, 0) {
    const int thread = arch::thread_index() % kWarpgroupSize;
    const int lane = thread % kWarpSize;
    const int row = first_row + thread / kWarpSize * Fragment::kRows + at<Fragment::kRow>(lane, 0);
    const SharedAddress own = stage + static_cast<u32>(at<TileA::kLayout>(row, at<Fragment::kColumn>(lane, 0)));
    RADDLE_UNROLL
    for (int i = 0; i < 4 * kSlices; ++i) {
      const Vector<float, 2> values = load_pair(own, i % 2 * 8, i / 2 * 8);
      const SplitPair pair(values[1], values[0]);
      RADDLE_UNROLL
      for (int part = 0; part < kSplitParts; ++part) a_[part][i / 4][i % 4] = pair.parts[part];
    }
  }

  /// Once, before WGMMA's fence. A stage is split while WGMMA reads the last one's fragments, so they need other
  /// registers. ptxas would elide a plain copy to those, and overwrite them in flight. So each pair is made with its
  /// halves exchanged, and this puts them back.
  RADDLE_DEVICE void hand_over() {
    RADDLE_UNROLL
    for (int i = 0; i < kSplitParts * kSlices * 4; ++i) {
      u32& word = a_[i / (4 * kSlices)][i / 4 % kSlices][i % 4];
      word = arch::opaque(arch::pick_bytes(word, 0, 0x1032));
    }
  }

  /// Sets `acc` to the product over the stage. The tensor cores cut each term to the precision of the largest, so the
  /// small products come first, while the sums are small too.
  template <int Width>
  RADDLE_DEVICE void multiply_block(float* acc, int /*row*/, int column, int /*block*/) const {
    unrolled(Between<0, kProducts * kSlices>{}, [&]<int Index>(Constant<Index>) {
      constexpr Product kProduct = kOrder[Index / kSlices];
      constexpr int kSlice = Index % kSlices;
      arch::wgmma_from_registers<DType::bf16, Width, Index != 0, !TileB::kKMajor>(
          acc, a_[kProduct.a][kSlice], b_.moved(column, kSlice * kSliceK, kProduct.b));
    });
  }

 private:
  using TileA = OperandTile<Config, Side::a>;
  using TileB = OperandTile<Config, Side::b>;

  struct Product {
    int a;
    int b;
  };

  static constexpr int kProducts = 6;
  static constexpr Product kOrder[kProducts] = {{2, 0}, {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}};
  static constexpr int kSliceK = 16;
  static constexpr int kSlices = Config.tile_k / kSliceK;

  /// Two neighbours along K, at a constant distance from the lane's first element.
  static RADDLE_DEVICE Vector<float, 2> load_pair(SharedAddress own, int rows, int k) {
    if constexpr (TileA::kKMajor) {
      return arch::load_shared<Vector<float, 2>>(TileA::moved(own, rows, k));
    } else {
      return {arch::load_shared<float>(TileA::moved(own, rows, k)),
              arch::load_shared<float>(TileA::moved(own, rows, k + 1))};
    }
  }

  Vector<u32, 4> a_[kSplitParts][kSlices];
  MatrixDescriptor<TileB> b_;
};

}  // namespace raddle::detail
