// One warp's part of the multistage mainloop. A stage is taken in slices of K: load() brings a slice into registers,
// and multiply() adds its product to the accumulators. All the classes leave the accumulators in the same fragment
// layout.
#pragma once

#include "kernels/gemm/double_mma.cuh"
#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/tile/accumulators.cuh"

namespace raddle::detail {

template <const MainloopConfig& Config>
struct WarpTile {
  static constexpr int kDown = Config.tile_m / Config.warps_m / Fragment::kRows;
  static constexpr int kAcross = Config.tile_n / Config.warps_n / Fragment::kColumns;
  using Result = Accumulators<AccType<Config.product_type()>, kDown, kAcross, Fragment::kRows>;
  using A = OperandTile<Config, Side::a>;
  using B = OperandTile<Config, Side::b>;
};

/// Rounds the part of an f32 that tf32 keeps to nearest, ties to even, as Hopper's TMA does.
RADDLE_DEVICE u32 round_to_tf32_bits(u32 bits) {
  const float value = __builtin_bit_cast(float, bits);
  return value == value ? bits + 0xfff + (bits >> 13 & 1) : 0x7fffffff;
}

/// On the tensor cores, with ldmatrix and mma.sync.
template <const MainloopConfig& Config>
class TensorCoreMma : public WarpTile<Config> {
  using Warp = WarpTile<Config>;

 public:
  static constexpr int kSliceK = 32 / size_of(Config.input);

  struct Slice {
    Vector<u32, 4> a[Warp::kDown];
    Vector<u32, 4> b[Warp::kAcross / 2];  // two fragments each
  };

  static RADDLE_DEVICE Slice load(SharedAddress stage, Lane lane, int k) {
    Slice slice;
    RADDLE_UNROLL
    for (int i = 0; i < Warp::kDown; ++i) slice.a[i] = load_square<Side::a>(stage, lane.row, i, k, lane.index);
    RADDLE_UNROLL
    for (int j = 0; j < Warp::kAcross / 2; ++j) slice.b[j] = load_square<Side::b>(stage, lane.column, j, k, lane.index);
    return slice;
  }

  static RADDLE_DEVICE void multiply(typename Warp::Result& acc, Slice slice) {
    if constexpr (Config.tf32) {
      round(slice.a);
      round(slice.b);
    }
    RADDLE_UNROLL
    for (int j = 0; j < Warp::kAcross; ++j) {
      RADDLE_UNROLL
      for (int step = 0; step < Warp::kDown; ++step) {
        const int i = j % 2 == 0 ? step : Warp::kDown - 1 - step;  // each MMA reuses an operand of the one before
        arch::mma_sync<Config.input>(acc.data(i * Warp::kAcross + j), slice.a[i], slice.b[j / 2][j % 2 * 2],
                                     slice.b[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

 private:
  /// Sixteen rows of A, or columns of B, over one slice: the `index`th such square from `first` on.
  template <Side Which>
  static RADDLE_DEVICE Vector<u32, 4> load_square(SharedAddress stage, int first, int index, int k, int lane) {
    using Tile = OperandTile<Config, Which>;
    using Lines = MatrixLines<!Tile::kKMajor, Which == Side::b>;
    const int mn = first + at<Lines::kRow>(lane);
    const int depth = at<Lines::kColumn>(lane) * kSliceK / 16;
    // Whole groups of 8 lines are added outside the swizzle, where they become immediate offsets.
    constexpr int kWidth = Tile::kShape.width();
    const int offset = Tile::kKMajor ? at<Tile::kLayout>(mn, depth + k) + 16 * index * kWidth
                                     : at<Tile::kLayout>(mn + 16 * index, depth) + k * kWidth;
    return arch::load_matrices<!Tile::kKMajor>(stage + static_cast<u32>(Tile::kOffset + offset));
  }

  template <int Count>
  static RADDLE_DEVICE void round(Vector<u32, 4> (&squares)[Count]) {
    RADDLE_UNROLL
    for (auto& square : squares) {
      RADDLE_UNROLL
      for (u32& word : square.values) word = round_to_tf32_bits(word);
    }
  }
};

/// f32 on the ordinary cores, where f64 is slow: each lane reads the rows and columns of its own accumulators.
template <const MainloopConfig& Config>
class ExactMma : public WarpTile<Config> {
  using Warp = WarpTile<Config>;

 public:
  static constexpr int kSliceK = 2;
  using Run = Vector<float, kSliceK>;

  struct Slice {
    Run a[Warp::kDown][2];
    Run b[Warp::kAcross][2];
  };

  static RADDLE_DEVICE Slice load(SharedAddress stage, Lane lane, int k) {
    Slice slice;
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      RADDLE_UNROLL
      for (int i = 0; i < Warp::kDown; ++i) {
        const int row = lane.row + at<Fragment::kRow>(lane.index, 2 * half);
        slice.a[i][half] = load_run<typename Warp::A>(stage, row, i * Fragment::kRows, k);
      }
      RADDLE_UNROLL
      for (int j = 0; j < Warp::kAcross; ++j) {
        const int column = lane.column + at<Fragment::kColumn>(lane.index, half);
        slice.b[j][half] = load_run<typename Warp::B>(stage, column, j * Fragment::kColumns, k);
      }
    }
    return slice;
  }

  static RADDLE_DEVICE void multiply(typename Warp::Result& acc, const Slice& slice) {
    RADDLE_UNROLL
    for (int k = 0; k < kSliceK; ++k) {
      RADDLE_UNROLL
      for (int fragment = 0; fragment < Warp::Result::kFragments; ++fragment) {
        RADDLE_UNROLL
        for (int value = 0; value < 4; ++value) {
          float& sum = acc.data(fragment)[value];
          sum = arch::multiply_add(slice.a[fragment / Warp::kAcross][value / 2][k],
                                   slice.b[fragment % Warp::kAcross][value % 2][k], sum);
        }
      }
    }
  }

 private:
  /// A slice of row (or column) `mn + further`, where `further` is a constant multiple of 8.
  template <class Tile>
  static RADDLE_DEVICE Run load_run(SharedAddress stage, int mn, int further, int k) {
    const SharedAddress tile = stage + Tile::kOffset;
    constexpr int kWidth = Tile::kShape.width();
    if constexpr (Tile::kKMajor) {
      return arch::load_shared<Run>(tile + static_cast<u32>(at<Tile::kLayout>(mn, k) + further * kWidth));
    } else {
      Run run;
      RADDLE_UNROLL
      for (int i = 0; i < kSliceK; ++i) {
        run[i] = arch::load_shared<float>(tile + static_cast<u32>(at<Tile::kLayout>(mn + further, k + i)));
      }
      return run;
    }
  }
};

template <const MainloopConfig& Config>
using WarpMma = Conditional<Config.multiplies_in_f64(), DoubleMma<Config, typename WarpTile<Config>::Result>,
                            Conditional<Config.is_exact_f32(), ExactMma<Config>, TensorCoreMma<Config>>>;

}  // namespace raddle::detail
