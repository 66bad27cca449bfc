// From sums to elements of D: activation(alpha * sum + beta * C + bias), rounded once. Every kernel ends here.
#pragma once

#include "kernels/arch/arch.cuh"
#include "kernels/epilogue/activation.cuh"
#include "kernels/params.cuh"
#include "kernels/schedule/scheduler.cuh"
#include "kernels/tile/sums.cuh"

namespace raddle::detail {

template <DType Type>
RADDLE_DEVICE auto widen(Bits<size_of(Type)> bits) {
  if constexpr (Type == DType::f16) {
    return arch::widen_f16(bits);
  } else if constexpr (Type == DType::bf16) {
    return __builtin_bit_cast(float, u32{bits} << 16);
  } else if constexpr (Type == DType::f32) {
    return __builtin_bit_cast(float, bits);
  } else {
    return static_cast<double>(static_cast<int>(bits));
  }
}

template <class T, class Void>
RADDLE_DEVICE T* element_at(const Strided<Void>& matrix, TileOrigin at) {
  return static_cast<T*>(matrix.data) +
         (at.batch * matrix.batch_stride + at.row * matrix.row_stride + at.column * matrix.column_stride);
}

/// Where value `index` of a lane's quad lies, in the fragment that starts at `fragment`.
RADDLE_DEVICE TileOrigin quad_place(TileOrigin fragment, int lane, int index) {
  return fragment.moved(at<Fragment::kRow>(lane, index), at<Fragment::kColumn>(lane, index));
}

template <const KernelConfig& Config>
class Finisher {
  static constexpr EpilogueConfig kEpilogue = Config.epilogue;

 public:
  using Element = Bits<size_of(kEpilogue.d_type)>;
  using Pair = Vector<Element, 2>;
  /// A lane's four elements of a fragment, in 32-bit words.
  static constexpr int kWords = size_of(kEpilogue.d_type);
  using Packed = Vector<u32, kWords>;

  /// Sums times alpha. For an int32 D they are left as they are, and finish() multiplies them in double.
  using Scaled = Quad<typename Choose<kEpilogue.d_type == DType::i32, int, float>::Type>;

  /// Reads alpha and beta, so it comes after wait_for_prior_grid().
  RADDLE_DEVICE explicit Finisher(const EpilogueParams& params)
      : params_(params), alpha_(read(params.alpha)), beta_(kEpilogue.has_c ? read(params.beta) : 0.0F) {}

  [[nodiscard]] RADDLE_DEVICE Scaled scale(Quad<Sum<Config.input>> sums) const {
    if constexpr (kEpilogue.d_type == DType::i32) {
      return sums;
    } else {
      Scaled scaled;
      RADDLE_UNROLL
      for (int i = 0; i < 4; ++i) scaled[i] = arch::multiply(alpha_, static_cast<float>(sums[i]));
      return scaled;
    }
  }

  /// What lies past the edge of D comes out as garbage, and nothing is read for it.
  [[nodiscard]] RADDLE_DEVICE Packed finish(Scaled sums, TileOrigin fragment, int lane) const {
    Packed packed;
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const TileOrigin place = quad_place(fragment, lane, 2 * half);
      const Vector<Real, 2> c = load_c(place);
      const Real left = combine(sums[2 * half], c[0], place);
      const Real right = combine(sums[2 * half + 1], c[1], place.moved(0, 1));
      if constexpr (kWords == 2) {
        packed[half] = arch::pack_pair<kEpilogue.d_type>(left, right);
      } else {
        packed[2 * half] = to_word(left);
        packed[2 * half + 1] = to_word(right);
      }
    }
    return packed;
  }

  /// Finishes a fragment and stores it.
  RADDLE_DEVICE void store(Quad<Sum<Config.input>> sums, TileOrigin fragment, int lane) const {
    store_finished(finish(scale(sums), fragment, lane), fragment, lane);
  }

  /// Straight from the registers, within D's edges.
  RADDLE_DEVICE void store_finished(Packed packed, TileOrigin fragment, int lane) const {
    const auto pairs = __builtin_bit_cast(PairOfPairs, packed);
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const TileOrigin left = quad_place(fragment, lane, 2 * half);
      const TileOrigin right = left.moved(0, 1);
      Element* const target = element_at<Element>(params_.d, left);
      if (kEpilogue.d_aligned && !kEpilogue.d_column_major && inside(right)) {
        arch::store_global(reinterpret_cast<Pair*>(target), pairs[half]);
      } else {
        if (inside(left)) arch::store_global(target, pairs[half][0]);
        if (inside(right)) arch::store_global(target + params_.d.column_stride, pairs[half][1]);
      }
    }
  }

 private:
  /// A double holds every int32, so an int32 result is exact for whole alpha and beta.
  using Real = typename Choose<kEpilogue.d_type == DType::i32, double, float>::Type;
  using PairOfPairs = Vector<Pair, 2>;

  static RADDLE_DEVICE float read(ScalarParam scalar) {
    return scalar.address != nullptr ? arch::load_global(scalar.address) : scalar.value;
  }

  static RADDLE_DEVICE u32 to_word(float value) { return __builtin_bit_cast(u32, value); }
  static RADDLE_DEVICE u32 to_word(double value) { return static_cast<u32>(arch::round_to_int(value)); }

  [[nodiscard]] RADDLE_DEVICE bool inside(TileOrigin place) const {
    // A kernel parameter takes no register.
    return place.row < params_.m && place.column < (Config.ends_early() ? place.column_end : params_.n);
  }

  /// Two neighbours in a row of C. With a beta of 0 it is never read: it may hold NaN.
  [[nodiscard]] RADDLE_DEVICE Vector<Real, 2> load_c(TileOrigin left) const {
    if constexpr (kEpilogue.has_c) {
      using Source = Bits<size_of(kEpilogue.c_type)>;
      Vector<Source, 2> bits{};
      const bool wanted = beta_ != 0;
      const Source* const source = element_at<const Source>(params_.c, left);
      const bool both = wanted && inside(left.moved(0, 1));
      if constexpr (kEpilogue.c_aligned) {
        if (both) bits = arch::load_global(reinterpret_cast<const Vector<Source, 2>*>(source));
      } else {
        if (wanted && inside(left)) bits[0] = arch::load_global(source);
        if (both) bits[1] = arch::load_global(source + params_.c.column_stride);
      }
      return {widen<kEpilogue.c_type>(bits[0]), widen<kEpilogue.c_type>(bits[1])};
    } else {
      return {};
    }
  }

  [[nodiscard]] RADDLE_DEVICE Real load_bias(TileOrigin place) const {
    if (Config.grouped == Grouped::rows && place.batch == kNoGroup) return 0;
    // Clamped rather than skipped, so that the compiler merges the loads of a row or a column.
    const TileOrigin source = kEpilogue.bias == Bias::per_row
                                  ? TileOrigin{smaller(place.row, params_.m - 1), 0, place.batch}
                                  : TileOrigin{0, smaller(place.column, params_.n - 1), place.batch};
    using Source = Bits<size_of(kEpilogue.bias_type)>;
    return widen<kEpilogue.bias_type>(arch::load_global(element_at<const Source>(params_.bias, source)));
  }

  [[nodiscard]] RADDLE_DEVICE Real combine(Real value, Real c, TileOrigin place) const {
    if constexpr (kEpilogue.d_type == DType::i32) value = arch::multiply(Real{alpha_}, value);
    if constexpr (kEpilogue.has_c) value = arch::multiply_add(Real{beta_}, c, value);
    if constexpr (kEpilogue.bias != Bias::none) value = arch::add(value, load_bias(place));
    return activate<kEpilogue.activation>(value);
  }

  const EpilogueParams& params_;
  float alpha_;
  float beta_;
};

}  // namespace raddle::detail
