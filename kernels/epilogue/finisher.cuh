// From sums to elements of D: activation(alpha * sum + beta * C + bias), rounded once. Every kernel ends here.
// The scales of fp8 operands join alpha, unless they vary along K. A user's expression comes last, and an fp8 D has a
// scale of its own.
#pragma once

#include "kernels/epilogue/activation.cuh"
#include "kernels/tile/elements.cuh"
#include "kernels/tile/sums.cuh"

namespace raddle::detail {

/// Where value `index` of a lane's quad lies, in the fragment that starts at `fragment`.
RADDLE_DEVICE TileOrigin quad_place(TileOrigin fragment, int lane, int index) {
  return fragment.moved(at<Fragment::kRow>(lane, index), at<Fragment::kColumn>(lane, index));
}

/// A place, as the number of columns from a corner. Where that number is a constant, so is the distance in memory, and
/// a whole row of fragments shares one pointer and one test of the edges.
struct RowPlace {
  TileOrigin corner;
  int across = 0;

  [[nodiscard]] RADDLE_DEVICE TileOrigin whole() const { return corner.moved(0, across); }
};

/// The source of a kernel with a user's expression defines it.
template <u64 Number>
RADDLE_DEVICE float user_expression(float acc, const float* extras);

template <const KernelConfig& Config>
class Finisher {
  static constexpr EpilogueConfig kEpilogue = Config.epilogue;

 public:
  using Element = Bits<size_of(kEpilogue.d_type)>;
  using Pair = Vector<Element, 2>;
  using PairOfPairs = Vector<Pair, 2>;
  /// A lane's four elements of a fragment, in 32-bit words.
  static constexpr int kWords = size_of(kEpilogue.d_type);
  using Packed = Vector<u32, kWords>;

  /// Sums times alpha. For an int32 D they are left as they are, and finish() multiplies them in double.
  using Scaled = Quad<typename Choose<kEpilogue.d_type == DType::i32, int, float>::Type>;

  /// Reads alpha and beta, so it comes after wait_for_prior_grid().
  RADDLE_DEVICE explicit Finisher(const EpilogueParams& params)
      : params_(params),
        alpha_(read(params.alpha)),
        beta_(kEpilogue.has_c ? read(params.beta) : 0.0F),
        output_scale_(is_fp8(kEpilogue.d_type) ? read(params.output_scale) : 1.0F) {
    if constexpr (kEpilogue.scaling == Scaling::tensor) {
      const float scale = arch::multiply(load_scale(params.a_scales, 0, 1, 0), load_scale(params.b_scales, 0, 1, 0));
      alpha_ = arch::multiply(alpha_, scale);
    }
  }

  /// The whole warp calls this, after its last fragment.
  RADDLE_DEVICE void close() const {
    if constexpr (kEpilogue.amax) {
      const u32 peak = largest_among_lanes(peak_);
      if (arch::thread_index() % kWarpSize == 0 && peak != 0) arch::atomic_max(params_.amax, peak);
    }
  }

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
  [[nodiscard]] RADDLE_DEVICE Packed finish(Scaled sums, RowPlace fragment, int lane) const {
    if constexpr (kEpilogue.scaling == Scaling::row) apply_row_scales(sums, quad_place(fragment.whole(), lane, 0));
    Packed packed;
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowPlace pair_place{quad_place(fragment.corner, lane, 2 * half), fragment.across};
      const TileOrigin place = pair_place.whole();
      const Vector<Real, 2> c = load_c(pair_place);
      Real left = combine(sums[2 * half], c[0], place);
      Real right = combine(sums[2 * half + 1], c[1], place.moved(0, 1));
      if constexpr (kEpilogue.expression != 0) apply_expression(left, right, pair_place);
      if constexpr (kEpilogue.amax) {
        raise_peak(left, place);
        raise_peak(right, place.moved(0, 1));
      }
      if constexpr (kWords == 1) {
        const u32 pair = arch::pack_pair<kEpilogue.d_type>(arch::multiply(left, output_scale_),
                                                           arch::multiply(right, output_scale_));
        packed[0] = half == 0 ? pair : packed[0] | pair << 16;
      } else if constexpr (kWords == 2) {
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
    store_finished(finish(scale(sums), {fragment}, lane), fragment, lane);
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

  static RADDLE_DEVICE float read(ScalarParam scalar) {
    return scalar.address != nullptr ? arch::load_global(scalar.address) : scalar.value;
  }

  static RADDLE_DEVICE u32 to_word(float value) { return __builtin_bit_cast(u32, value); }
  static RADDLE_DEVICE u32 to_word(double value) { return static_cast<u32>(arch::round_to_int(value)); }

  /// A kernel parameter takes no register.
  [[nodiscard]] RADDLE_DEVICE u32 column_end(TileOrigin place) const {
    return Config.ends_early() ? place.column_end : params_.n;
  }
  [[nodiscard]] RADDLE_DEVICE bool inside(TileOrigin place) const {
    return place.row < params_.m && place.column < column_end(place);
  }

  /// Two neighbours in a row of a matrix like D.
  template <DType Type, bool Aligned>
  [[nodiscard]] RADDLE_DEVICE Vector<Real, 2> load_pair(const Strided<const void>& matrix, RowPlace left,
                                                        bool wanted) const {
    using Source = Bits<size_of(Type)>;
    Vector<Source, 2> bits{};
    const i64 stride = Aligned ? 1 : matrix.column_stride;
    const Source* const source = element_at<const Source>(matrix, left.corner) + left.across * stride;
    const bool in_row = wanted && left.corner.row < params_.m;
    const int columns = in_row ? static_cast<int>(column_end(left.corner) - left.corner.column) : 0;
    if constexpr (Aligned) {
      if (left.across + 1 < columns) bits = arch::load_global(reinterpret_cast<const Vector<Source, 2>*>(source));
    } else {
      if (left.across < columns) bits[0] = arch::load_global(source);
      if (left.across + 1 < columns) bits[1] = arch::load_global(source + stride);
    }
    return {widen<Type>(bits[0]), widen<Type>(bits[1])};
  }

  /// With a beta of 0 it is never read: it may hold NaN.
  [[nodiscard]] RADDLE_DEVICE Vector<Real, 2> load_c(RowPlace left) const {
    if constexpr (kEpilogue.has_c) return load_pair<kEpilogue.c_type, kEpilogue.c_aligned>(params_.c, left, beta_ != 0);
    return {};
  }

  /// An element of a vector. It is clamped rather than skipped, so that the compiler merges the loads of a row or a
  /// column.
  template <DType Type, bool PerRow, bool PerColumn>
  [[nodiscard]] RADDLE_DEVICE Real load_along(const Strided<const void>& vector, TileOrigin place) const {
    const TileOrigin source{PerRow ? smaller(source_row(Config, place.row, params_.m), params_.m - 1) : 0,
                            PerColumn ? smaller(place.column, params_.n - 1) : 0, place.batch};
    return widen<Type>(arch::load_global(element_at<const Bits<size_of(Type)>>(vector, source)));
  }

  [[nodiscard]] RADDLE_DEVICE Real load_bias(TileOrigin place) const {
    constexpr bool kPerRow = kEpilogue.bias == Bias::per_row;
    const bool nobodys = Config.grouped == Grouped::rows && !Config.gated() && place.batch == kNoGroup;
    place.batch = nobodys ? 0 : place.batch;
    const Real bias = load_along<kEpilogue.bias_type, kPerRow, !kPerRow>(params_.bias, place);
    return nobodys ? 0 : bias;
  }

  static RADDLE_DEVICE float load_scale(const Strided<const void>& scales, u32 index, u32 extent, int batch) {
    return arch::load_global(element_at<const float>(scales, {smaller(index, extent - 1), 0, batch}));
  }

  RADDLE_DEVICE void apply_row_scales(Scaled& sums, TileOrigin first) const {
    const int batch = Config.grouped == Grouped::rows ? larger(first.batch, 0) : first.batch;
    float rows[2];
    float columns[2];
    RADDLE_UNROLL
    for (u32 i = 0; i < 2; ++i) {
      rows[i] = load_scale(params_.a_scales, first.row + 8 * i, params_.m, batch);
      columns[i] = load_scale(params_.b_scales, first.column + i, params_.n, batch);
    }
    RADDLE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float scaled = arch::multiply(sums[i], arch::multiply(rows[i / 2], columns[i % 2]));
      // The scales of an empty group, or of rows in none, may be anything.
      sums[i] = Config.grouped != Grouped::none && sums[i] == 0 ? 0 : scaled;
    }
  }

  [[nodiscard]] RADDLE_DEVICE Real combine(Real value, Real c, TileOrigin place) const {
    if constexpr (kEpilogue.d_type == DType::i32) value = arch::multiply(Real{alpha_}, value);
    if constexpr (kEpilogue.has_c) value = arch::multiply_add(Real{beta_}, c, value);
    if constexpr (kEpilogue.bias != Bias::none) value = arch::add(value, load_bias(place));
    return activate<kEpilogue.activation>(value);
  }

  RADDLE_DEVICE void raise_peak(float value, TileOrigin place) const {
    if (inside(place)) peak_ = larger(peak_, __builtin_bit_cast(u32, value) & 0x7fffffff);
  }

  template <int Index>
  [[nodiscard]] RADDLE_DEVICE Vector<float, 2> load_extra(RowPlace left) const {
    using Kind = ExtraConfig::Kind;
    constexpr ExtraConfig kExtra = kEpilogue.extras[Index];
    const ExtraParam& extra = params_.extras[Index];
    if constexpr (kExtra.kind <= Kind::number) {
      return {extra.number, extra.number};
    } else if constexpr (kExtra.kind >= Kind::matrix) {
      return load_pair<kExtra.type, kExtra.kind == Kind::aligned_matrix>(extra.matrix, left, true);
    } else {
      const auto load = [&](TileOrigin place) {
        return load_along<kExtra.type, kExtra.kind == Kind::per_row, kExtra.kind == Kind::per_column>(extra.matrix,
                                                                                                      place);
      };
      return {load(left.whole()), load(left.whole().moved(0, 1))};
    }
  }

  /// Rows of no group stay as they are.
  RADDLE_DEVICE void apply_expression(float& left, float& right, RowPlace place) const {
    const bool nobodys = Config.grouped == Grouped::rows && place.corner.batch == kNoGroup;
    place.corner.batch = nobodys ? 0 : place.corner.batch;
    float extras[2][kMostExtras];
    unrolled<0, kMostExtras>([&]<int Index>(Constant<Index>) {
      const Vector<float, 2> pair = load_extra<Index>(place);
      extras[0][Index] = pair[0];
      extras[1][Index] = pair[1];
    });
    left = nobodys ? left : user_expression<kEpilogue.expression>(left, extras[0]);
    right = nobodys ? right : user_expression<kEpilogue.expression>(right, extras[1]);
  }

  const EpilogueParams& params_;
  float alpha_;
  float beta_;
  float output_scale_;
  mutable u32 peak_ = 0;  // the bits of the largest magnitude so far
};

}  // namespace raddle::detail
