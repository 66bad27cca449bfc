// One warp's products on the f64 tensor cores: of f64, and of f32, whose products f64 holds exactly.
#pragma once

#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/tile/accumulators.cuh"

namespace raddle::detail {

/// load() brings a slice of a stage into registers, and multiply() adds its product to the accumulators.
template <const auto& Config, class Acc>
class DoubleMma {
 public:
  using Result = Acc;
  using Element = AccType<Config.input>;

  static constexpr int kSliceK = 8;

  struct Slice {
    Element a[Acc::kDown][4];
    Element b[Acc::kAcross][2];
  };

  static RADDLE_DEVICE Slice load(SharedAddress stage, Lane lane, int k) {
    Slice slice;
    RADDLE_UNROLL
    for (int i = 0; i < 4 * Acc::kDown; ++i) {
      const int row = Acc::row(i / 4 * Acc::kAcross) + i % 2 * 8;
      slice.a[i / 4][i % 4] = load_element<Side::a>(stage, lane.row, row, k, i / 2 % 2, lane.index);
    }
    RADDLE_UNROLL
    for (int i = 0; i < 2 * Acc::kAcross; ++i)
      slice.b[i / 2][i % 2] = load_element<Side::b>(stage, lane.column, Acc::column(i / 2), k, i % 2, lane.index);
    return slice;
  }

  static RADDLE_DEVICE void multiply(Acc& acc, const Slice& slice) {
    RADDLE_UNROLL
    for (int j = 0; j < Acc::kAcross; ++j) {
      RADDLE_UNROLL
      for (int i = 0; i < Acc::kDown; ++i) {
        const auto& a = slice.a[i];
        arch::mma_sync_f64(acc.data(i * Acc::kAcross + j), {a[0], a[1], a[2], a[3]}, {slice.b[j][0], slice.b[j][1]});
      }
    }
  }

 private:
  /// Two slices share 16 of K, of which lane t of a quad takes 5 t xor 0, 1, 2 and 3 in turn. No load then has a bank
  /// conflict, for either type and either major, and every kernel adds in the same order.
  template <Side Which>
  static RADDLE_DEVICE Element load_element(SharedAddress stage, int first, int further, int k, int half, int lane) {
    using Tile = OperandTile<Config, Which>;
    const SharedAddress own =
        stage + static_cast<u32>(Tile::kOffset + at<Tile::kLayout>(first + lane / 4, lane % 4 * 5));
    return arch::load_shared<Element>(Tile::moved(own, further, k / 16 * 16 + k % 16 / 4 + half));
  }
};

}  // namespace raddle::detail
